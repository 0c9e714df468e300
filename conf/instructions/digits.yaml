# @package _global_
# The case study with images: questions about handwritten digits, on a LLaVA model.
defaults:
  - default@instructions

instructions:
  generator: digits
  examples: 30000
  test_items: 100
tuning:
  vision: {enabled: true, image_size: 8, patch_size: 4}
  training:
    steps: 300
    learning_rate: ${times:${training.learning_rate},0.75}
    checkpoints: []
