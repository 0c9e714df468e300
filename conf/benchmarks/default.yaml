# One entry a benchmark, by name; docs/benchmarks.md has the details. To add one:
#   shadows configure '+benchmarks.arc={task:arc_easy,category:knowledge}'
#   shadows configure '+benchmarks.mine={path:test.jsonl,train:train.jsonl}'
#
# The source, exactly one of:
#   task            a task, group or tag of lm-evaluation-harness, or a task's YAML file
#   path            your own items: JSON Lines, JSON, CSV, TSV or Parquet
#   generator       facts: questions about invented people, made from `seed`
#   heldout         in_domain, out_of_domain, rare_tokens or validation: the pool's held-out text
# Any source:
#   category        the group that the report averages it in
#   limit           items to score: a task's first ones, or a seeded sample of any other source
#   seed            for that sample, few-shot examples, sampled answers and generated items
#   precision       float32 or bfloat16
#   context         tokens that the model sees at once, if fewer than it can
#   every           also score it every so many steps of training; setting it trains each run again
# task, path and generator:
#   fewshot         solved examples before each question
#   chat_template   put prompts in the model's chat template
# task and path:
#   rewordings      other templates for the same items, to measure the shadow
#   unseen          kinds of item to hold back from the training split
#   fields          role -> column, where detection fails; `kind` names the column of kinds
#   max_new_tokens  the longest generated answer
#   stop            strings that end a generated answer
#   samples         sampled answers an item, for pass@k and avg@k
#   temperature     of those samples
#   top_p           of those samples
#   pass_at         each k to report; 1 and `samples` by default
# path:
#   train           the training split, for `align`, `insert` and few-shot examples
#   encoding        such as cp1250, for files that are not UTF-8 and have no byte-order mark
#   template        the prompt, with {question}, {choices} and any {column}
#   delimiter       what stands between prompt and answer
#   answer_with     text or letter: what is scored of each choice
#   label_format    index (from 0), number (from 1), letter or text, where detection fails
#   extract         a regular expression that finds the answer in generated text
#   tiles           false: the model's processor does not cut images into tiles
# task:
#   unsafe_code     allow a task that executes what the model wrote
# generator:
#   families        invented families; each has three facts
#   train_items     the size of the training split
# heldout:
#   max_characters  how much of each document is scored
#   rare_share      rare tokens are the least frequent, up to this share of the training text
#   domain_bytes    add documents until each domain has this much, and score each; null for neither
#   equal_domains   true: score the same amount of each domain, and no sample of `limit`

heldout_in_domain:
  heldout: in_domain
  category: heldout
  limit: 96
  max_characters: 440
  domain_bytes: 12000
  equal_domains: false
# `shadows tune` and a grid's best level are chosen on this, so that no reported score is.
heldout_validation:
  heldout: validation
  category: heldout
  limit: 64
  max_characters: ${..heldout_in_domain.max_characters}
heldout_out_of_domain:
  heldout: out_of_domain
  category: heldout
  limit: 48
  max_characters: 360
heldout_rare_tokens:
  heldout: rare_tokens
  category: heldout
  # The same text as in domain, so that one pass gives both scores.
  limit: ${..heldout_in_domain.limit}
  max_characters: ${..heldout_in_domain.max_characters}
  domain_bytes: ${..heldout_in_domain.domain_bytes}
  equal_domains: ${..heldout_in_domain.equal_domains}
  rare_share: 0.1
facts:
  generator: facts
  category: knowledge
  limit: 192
  families: 8
  train_items: 8000
