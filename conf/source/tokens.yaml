# Token files of Megatron (.idx), OLMo (.npy) or datatrove (.ds), read in place; see docs/tokens.md.
#   shadows configure source=tokens 'source.paths=[/corpora/web.idx]' pool.tokenizer.name=NAME
defaults: [files]

kind: tokens
dtype: null            # uint16, uint32, int32 or int64, checked against the files; null: as they show
separator: null        # the id that ends a document in a file with no index; null: the tokenizer's
check_tokenizer: true  # refuse ids that the tokenizer would not write for their text
