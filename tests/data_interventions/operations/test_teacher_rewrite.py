from collections import Counter

import pytest

from data_interventions.corpus.view import Shape


def test_the_teacher_resumes_by_document_and_counts_its_failures(bench, tiny_teacher, monkeypatch):
    from data_interventions.text.teacher import Teacher

    answer, asked, given = Teacher.answer, [], []

    def failing_once(self, texts, *settings):
        asked.append(texts)
        if len(asked) == 2:
            raise KeyboardInterrupt
        given.extend(answers := answer(self, texts, *settings))
        return answers

    monkeypatch.setattr(Teacher, "answer", failing_once)
    operation, shape = tiny_teacher | {"batch_size": 4}, Shape(2, 4, 64)
    with pytest.raises(KeyboardInterrupt):
        bench.build(operation, shape=shape)
    built = bench.build(operation, shape=shape)
    assert len(given) == len({text for texts in asked for text in texts})
    assert set(built.texts()[:-1]) <= {one.text for one in given if not one.flaw}
    flaws = Counter(one.flaw or "empty output" for one in given if one.flaw or not one.text)
    rows = built.table("operations", operation="teacher_rewrite", action="dropped")
    assert {row["reason"]: int(row["documents"]) for row in rows} == flaws and len(flaws) == 2

    kept = bench.build(operation | {"keep_cut_off": True}, shape=shape)
    assert kept.table("operations", action="kept", reason="output cut off")
    assert len(given) == len({text for texts in asked for text in texts})
