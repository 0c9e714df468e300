# Your own files: shadows configure source=files 'source.paths=[/corpora/web/*.jsonl.gz]'
kind: files
paths: []             # files, folders or globs
text_field: null      # null: text, content, body and the like; a.b reaches into an object
domain_field: null    # null: domain, category and the like; or _file, _folder
group_field: null     # records that agree in this field are held out together
encoding: null        # such as cp1250; null: UTF-8, or what a byte-order mark says
skip_bad_rows: false  # true: count and skip broken lines instead of stopping
max_records: null     # read only the first so many
sample: null          # a uniform part of a large corpus: 0.01, 2e9tokens or 50000documents
sample_seed: 0        # another gives another sample
sample_spread: 100    # the fewest files or row groups that the sample is drawn from
id_field: null        # null: id, doc_id and the like; attributes and twins are found by it
attributes: []        # files or folders of scores and labels, which become fields of the records
doubled_ids: null     # first or last: the row to take where an id is doubled; null refuses that
unmatched_ids: null   # ignore: allow rows of attributes that match no record
prefix_attributes: false  # true: name each attribute after its entry, as in edu.score
weight: 1.0           # this source's weight beside those in mix
mix: {}               # further sources by name, each with the keys of files.yaml or hub.yaml
out_of_domain: ["builtin:bible"]  # files of another kind of text, for scoring; [] for none
