# The data of the follow-up runs; docs/case-study.md has the details.

# Generated data
generator: words # words (tasks on the study's commonest words), digits (images), or null
examples: 40000
dominant_share: 0.7 # of the examples, in their task's one dominant wording
seed: 0 # of generated data, and of the sample of test items

# Your own data: `instructions=files`
train: [] # files, folders or globs
test: [] # the same tasks; without any, test_fraction of `train` is held out
unseen: [] # tasks that `train` lacks
hub: {name: null, subset: null, split: train, test_split: null, revision: null}
fields: {} # role -> field, where detection fails: +instructions.fields.prompt=query; null: none
image_folder: null # where relative image paths start; null: beside the file
encoding: null # such as cp1250; null: UTF-8, or what a byte-order mark says
skip_bad_rows: false # count records that cannot be read, and go on
max_records: null # of each file
test_fraction: 0.05
rewordings: {} # task -> other wordings of its prompt; {prompt} stands for the trained one

# Any data
template: "Q: {prompt}\nA:" # a request as the model reads it; a space and the response follow
near: null # prompts this similar count as one, such as 0.8; null: only equal ones
test_items: 48 # scored for each task and wording
max_new_tokens: 256 # the longest generated answer
