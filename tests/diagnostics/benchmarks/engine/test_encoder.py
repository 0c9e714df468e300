import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnostics.benchmarks.engine.encoder import Encoder
from diagnostics.benchmarks.engine.requests import Decoding

START, END = 1, 0


@pytest.fixture(scope="module")
def encoder(make_tokenizer):
    return Encoder(make_tokenizer(), 64)


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>"])
def test_a_model_that_needs_a_start_token_gets_exactly_one(make_tokenizer, template):
    encoder = Encoder(make_tokenizer(template), 64)
    chat = encoder.chat([{"role": "user", "content": "the cat"}])
    items = encoder.continuations([[("the cat", " sat")], [("", "the cat")], [(chat, "sat")]])
    ((document, _),) = encoder.documents(["the cat"])
    (prompt,) = encoder.prompts([("the cat", Decoding(4))], seed=0)
    for tokens in [*(request.tokens for (request,) in items), document.tokens, prompt.tokens]:
        assert tokens[0] == START
        assert not {START, END} & set(tokens[1:])


def test_the_first_token_of_a_text_is_scored_too(encoder):
    ((request,),) = encoder.continuations([[("", "the cat")]])
    assert request.tokens[: request.first] == (END,)
    assert encoder.tokenizer.decode(request.tokens[request.first :]) == "the cat"


def test_a_token_that_straddles_is_scored_and_all_choices_start_alike(encoder):
    decode = encoder.tokenizer.decode
    assert len(encoder.tokenizer.encode(" house")) == 1
    (requests,) = encoder.continuations([[("the hou", "se"), ("the hou", "!")]])
    assert [decode(r.tokens[: r.first]) for r in requests] == ["the", "the"]
    assert [decode(r.tokens[r.first :]) for r in requests] == [" house", " hou!"]
    assert all(request.straddled for request in requests)


def test_a_space_at_the_end_of_a_prompt_goes_with_the_answer(encoder):
    (spaced,), (tidy,) = encoder.continuations([[("the ", "cat")], [("the", " cat")]])
    assert spaced == tidy
    assert not tidy.straddled


@given(st.text("the cat\né", max_size=8), st.text("the cat\né", min_size=1, max_size=8))
def test_the_model_always_reads_the_text_as_written(encoder, prompt, answer):
    ((request,),) = encoder.continuations([[(prompt, answer)]])
    assert encoder.tokenizer.decode(request.tokens, skip_special_tokens=True) == prompt + answer
    assert encoder.tokenizer.decode(request.tokens[request.first :]).endswith(answer)


@given(st.text(min_size=1, max_size=30))
def test_the_bytes_of_a_documents_tokens_add_up(encoder, text):
    ((request, sizes),) = encoder.documents([text])
    assert len(sizes) == len(request.tokens) - 1
    assert sizes.sum() == len(text.encode())


def test_each_token_has_its_own_bytes(encoder):
    assert encoder.documents(["a café house"])[0][1].tolist() == [1, 6, 6]


def test_a_document_that_spells_a_special_token_stays_text(encoder):
    ((request, _),) = encoder.documents(["a </s> b"])
    assert END not in request.tokens[1:]
    assert END in encoder.continuations([[("a </s>", " b")]])[0][0].tokens
