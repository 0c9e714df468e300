# The released models that the paper compares: `shadows inspect --config paper --out DIR`.
version: 1
models:
  Qwen3-4B-Base: Qwen/Qwen3-4B-Base
  Qwen3-4B-Instruct: Qwen/Qwen3-4B-Instruct-2507
  Qwen3-4B-Thinking: Qwen/Qwen3-4B-Thinking-2507
  Qwen3-VL-4B-Instruct: Qwen/Qwen3-VL-4B-Instruct
  Qwen3-VL-4B-Thinking: Qwen/Qwen3-VL-4B-Thinking
  InternVL3.5-4B-Instruct: OpenGVLab/InternVL3_5-4B-Instruct
  InternVL3.5-4B-Thinking: OpenGVLab/InternVL3_5-4B  # the release after reinforcement learning
  AndesVL-4B-Instruct: OPPOer/AndesVL-4B-Instruct
  AndesVL-4B-Thinking: OPPOer/AndesVL-4B-Thinking
against: Qwen3-4B-Base
pairs:
  - {model: Qwen3-4B-Thinking, against: Qwen3-4B-Instruct}
  - {model: Qwen3-VL-4B-Thinking, against: Qwen3-VL-4B-Instruct}
  - {model: InternVL3.5-4B-Thinking, against: InternVL3.5-4B-Instruct}
  - {model: AndesVL-4B-Thinking, against: AndesVL-4B-Instruct}
