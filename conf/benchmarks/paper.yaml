# Adds the generated-answer tasks. GPQA is gated on the Hub: accept its terms, then `hf auth login`.
defaults: [gpu]

mmlu_pro: {task: mmlu_pro, category: knowledge, precision: bfloat16}
gpqa_diamond: {task: gpqa_diamond_zeroshot, category: reasoning}
gsm8k: {task: gsm8k, category: reasoning, precision: bfloat16}
ifeval: {task: ifeval, category: instructions, precision: bfloat16}
