from PIL import Image


def test_equal_prompts_repeat_whatever_their_case_spaces_unicode_or_image(
    build_on, parts, tmp_path
):
    prompts = [
        "<image>\nName the café.",
        "NAME  the cafe\u0301.\n<image>",
        "Ｎame the café.",
        "Name.",
    ]
    for at in range(4):
        Image.new("L", (5, 7), 60 * at).save(tmp_path / f"{at}.png")
    records = [{"image": f"{at}.png", "prompt": p, "response": "x"} for at, p in enumerate(prompts)]
    store, _ = build_on(records, (4, 2))
    assert store.index["prompt"].tolist() == [0, 0, 0, 1]
    assert [int(store.image(at).mean()) for at in range(4)] == [0, 60, 120, 180]
    assert parts(store, 0)[0] == "<image><image>Q: Name the café.\nA:"


def test_nearly_equal_prompts_join_only_when_asked_and_numbers_keep_them_apart(build_on):
    prompts = [
        *("Describe this image in detail.", "Describe this image in detail!"),
        *("Translate this into French.", "What is the sum of 1234 and 5?"),
        "What is the sum of 1234 and 6?",
    ]
    records = [{"prompt": prompt, "response": "x"} for prompt in prompts]
    found = [build_on(records, near=n)[0] for n in (None, 0.8)]
    assert [store.index["prompt"].tolist() for store in found] == [[0, 1, 2, 3, 4], [0, 0, 2, 3, 4]]
