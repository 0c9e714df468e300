import numpy as np


def test_select_frequent_takes_the_documents_of_highest_mean_frequency(bench):
    built = bench.build({"op": "select_frequent"})
    frequencies = np.log1p(np.load(bench.pool.folder / "token_counts.npy"))
    tokens = np.concatenate([bench.pool.shard(shard)[0] for shard in bench.pool.shards])
    means = np.array(
        [frequencies[t[1:]].mean() for t in np.split(tokens, bench.pool.offsets[1:-1])]
    )
    chosen = built.corpus.stream.documents
    assert means[chosen].min() >= np.sort(np.delete(means, chosen))[-3]
    assert built.summary["unigram_entropy"] < built.summary["control_unigram_entropy"]
