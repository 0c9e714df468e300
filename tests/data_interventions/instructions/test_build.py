def test_no_test_item_is_trained_on(build, write, parts):
    records = [{"prompt": "Copy.", "input": f"w{n % 100}", "response": "r"} for n in range(200)]
    unseen = [{"prompt": "COPY.", "input": "w7", "response": "r", "task": "other"}]

    def find_overlap(texts):
        return {n: [at for at, t in enumerate(texts) if w in t.split()] for n, w in words.items()}

    words = {"dropped": "w1", "kept": "w2"}
    store, built = build(
        train=(write("a.jsonl", records),),
        unseen=(write("u.jsonl", unseen),),
        test_fraction=0.2,
        options={"find_overlap": find_overlap, "kept_overlap": ["kept"]},
    )
    trained = [parts(store, at)[0].split("\n")[1] for at in range(len(store.index))]
    tested = {item.input for benchmark in built.benchmarks for item in benchmark.items}
    assert len(tested) > 10
    assert not {"w1", *tested} & set(trained)
    assert [trained[at] for at in built.overlapping["kept"]] == ["w2", "w2"]
    assert sum(n for (split, _), n in built.counts.items() if split == "train") == 200
