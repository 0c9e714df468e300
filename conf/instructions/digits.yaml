# @package _global_
# The case study with images: questions about handwritten digits, on a LLaVA model.
defaults:
  - default@instructions

instructions:
  generator: digits
  test_items: 100
tuning:
  vision: {enabled: true, image_size: 8, patch_size: 4}
  training: {steps: 200, batch_size: 32, sequence_length: 40}
