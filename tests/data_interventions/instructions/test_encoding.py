import numpy as np


def test_loss_falls_on_each_response_and_its_end_and_on_nothing_else(build_on, parts):
    roles = ("system", "user", "assistant", "user", "assistant")
    texts = ("Be kind.", "Hi", "a <|endoftext|>", "So?", "b")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    store, _ = build_on([{"messages": messages}])
    assert parts(store, 0) == [
        "Be kind.\nQ: Hi\nA:Q: So?\nA:",
        " a <|endoftext|><|endoftext|> b<|endoftext|>",
    ]
    assert np.count_nonzero(store.tokens(0)["id"] == store.end_token) == 2
