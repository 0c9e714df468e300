import pytest


def test_a_teacher_s_answer_depends_on_its_text_and_seed_alone(tiny_teacher, make_texts):
    from data_interventions.text.teacher import load_teacher

    teacher, texts = load_teacher(tiny_teacher["model"], None, "float32"), make_texts(5)

    def answers(some, seed=0):
        return teacher.answer(some, "Simplify: {text}", 0.2, 1.0, seed)

    assert answers(texts) == [answers([text])[0] for text in texts] != answers(texts, seed=1)
    assert answers(["word " * 3000])[0].flaw == "too long for the teacher"


@pytest.mark.long
def test_a_released_teacher_answers_as_plain_generation_does():
    from data_interventions.text.teacher import load_teacher

    teacher = load_teacher("HuggingFaceTB/SmolLM2-135M-Instruct", None, "float32")
    prompt, texts = "Say this in simple words:\n\n{text}", ["The feline reposed.", "We concur."]
    for text, answer in zip(texts, teacher.answer(texts, prompt, 1, 0, 0), strict=True):
        chat = [{"role": "user", "content": prompt.format(text=text)}]
        inputs = teacher.tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        output = teacher.model.generate(**inputs, max_new_tokens=30)[
            0, inputs["input_ids"].shape[1] :
        ]
        assert answer.text
        assert teacher.tokenizer.decode(output, skip_special_tokens=True).startswith(answer.text)
