"""What records mean, which of their tokens are scored, and what `prepare` says of them."""

import json
import time
from pathlib import Path

import pytest
from chat_data import END, TEMPLATE, messages, scored_texts, show, write_records, write_template

TOOL = {"name": "f", "parameters": {}}
CALL = {"name": "f", "arguments": {"x": 1}}
SYSTEM = {"role": "system", "content": "S"}


def sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


# A record, and its text with each scored part between « and ». A full stop stands for the end of a turn.
SHAPES = {
    "messages": ({"messages": messages("Q", "A", "R", "B")}, "user>Q.assistant>«A.»user>R.assistant>«B.»"),
    "parts": (
        {"messages": messages([{"type": "text", "text": "Q"}, {"type": "text", "text": "R"}], [{"text": "A"}])},
        "user>QR.assistant>«A.»",
    ),
    "weight 0": (
        {"messages": [*messages("Q"), {"role": "assistant", "content": "A", "weight": 0}, *messages("R", "B")]},
        "user>Q.assistant>A.user>R.assistant>«B.»",
    ),
    "train false": (
        {"messages": [*messages("Q"), {"role": "assistant", "content": "A", "train": False}, *messages("R", "B")]},
        "user>Q.assistant>A.user>R.assistant>«B.»",
    ),
    "OpenAI's older call": (
        {"messages": [*messages("Q"), {"role": "assistant", "content": "", "function_call": CALL}]},
        f"user>Q.assistant>«{json.dumps(CALL)}.»",
    ),
    "ShareGPT with OpenAI's call": (
        {
            "conversations": [
                *sharegpt(("human", "Q")),
                {"from": "gpt", "value": "", "tool_calls": [{"function": CALL}]},
            ]
        },
        f"user>Q.assistant>«{json.dumps(CALL)}.»",
    ),
    "lists in cells": (
        {"prompt": json.dumps(messages("Q")), "completion": json.dumps(messages("", "A")[1:])},
        "user>Q.assistant>«A.»",
    ),
    "OpenAI's call": (
        {
            "messages": [
                *messages("Q"),
                {"role": "assistant", "content": None, "tool_calls": [{"function": CALL | {"arguments": '{"x":1}'}}]},
            ],
            "tools": [TOOL],
            "score": float("nan"),
        },
        f"{json.dumps([TOOL])}user>Q.assistant>«{json.dumps(CALL)}.»",
    ),
    "ShareGPT": (
        {
            "conversations": sharegpt(
                ("human", "Q"), ("function_call", json.dumps(CALL)), ("observation", "O"), ("gpt", "A")
            ),
            "system": "S",
            "tools": json.dumps([TOOL]),
        },
        json.dumps([{"type": "function", "function": TOOL}])
        + f"system>S.user>Q.assistant>«{json.dumps(CALL)}.»tool>O.assistant>«A.»",
    ),
    "Alpaca": ({"instruction": "Q", "input": "I", "output": "A", "text": "T"}, "user>Q\n\nI.assistant>«A.»"),
    "Alpaca, no input": ({"instruction": "Q", "input": float("nan"), "output": "A"}, "user>Q.assistant>«A.»"),
    "context": ({"input": "Q", "context": "C", "output": "A"}, "user>Q\n\nC.assistant>«A.»"),
    "history": (
        {"instruction": "R", "output": "B", "history": [["Q", "A"]]},
        "user>Q.assistant>«A.»user>R.assistant>«B.»",
    ),
    "completion": ({"prompt": "Q", "completion": "A"}, "user>Q.assistant>«A.»"),
    "lists": (
        {"prompt": [SYSTEM, *messages("Q", "A", "R")], "completion": messages("", "B")[1:]},
        "system>S.user>Q.assistant>A.user>R.assistant>«B.»",
    ),
    "question": ({"Question": "Q", "Answer": 18}, "user>Q.assistant>«18.»"),
}


def assert_marked(example, marked):
    assert example["text"] == marked.replace("«", "").replace("»", "").replace(".", END + "\n")
    assert scored_texts(example) == [part.split("»")[0].replace(".", END) for part in marked.split("«")[1:]]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_is_found_without_flags(stoker, tmp_path, shape):
    record, marked = SHAPES[shape]
    [example] = show(stoker, write_records(tmp_path / "a.jsonl", [record]), chat_template=write_template(tmp_path))
    assert_marked(example, marked)


def test_a_weight_of_0_holds_under_generation_blocks(stoker, tmp_path):
    turn = "{{ m.content }}{{ eos_token }}"
    blocks = "{% if m.role == 'assistant' %}{% generation %}TURN{% endgeneration %}{% else %}TURN{% endif %}"
    text = "{% for m in messages %}{{ m.role }}>" + blocks.replace("TURN", turn) + "{{ '\\n' }}{% endfor %}"
    record, marked = SHAPES["weight 0"]
    [example] = show(
        stoker, write_records(tmp_path / "a.jsonl", [record]), chat_template=write_template(tmp_path, text)
    )
    assert_marked(example, marked)


def test_flags_pick_other_columns(stoker, tmp_path):
    data = write_records(tmp_path / "a.jsonl", [{"ask": "Q", "reply": "A", "talk": messages("R", "B"), "text": "T"}])
    template = write_template(tmp_path)
    [pair] = show(stoker, data, chat_template=template, prompt_column="ask", completion_column="reply")
    assert_marked(pair, "user>Q.assistant>«A.»")
    assert_marked(show(stoker, data, chat_template=template, messages_column="talk")[0], "user>R.assistant>«B.»")
    assert show(stoker, data, text_column="ask")[0]["text"] == "Q" + END
    assert "go together" in stoker.refusal("prepare", data=data, tokenizer="bytes", prompt_column="ask")
    unused = stoker.refusal("prepare", data=data, tokenizer="bytes", text_column="ask", messages_column="tlak")
    assert '--messages-column "tlak" picks a field of none' in unused
    message = stoker.refusal("prepare", data=data, tokenizer="bytes", text_column="txet")
    assert '"ask", "reply", "talk" and "text"; name the one with the text with --text-column' in message


def test_without_a_template_pairs_are_joined_and_conversations_refused(stoker, tmp_path):
    pairs = [{"prompt": "Q: ", "completion": "A"}, {"prompt": "Q: ", "completion": "A" + END}]
    for example in show(stoker, write_records(tmp_path / "a.jsonl", pairs)):
        assert (example["text"], scored_texts(example)) == ("Q: A" + END, ["A" + END])
    [example] = show(
        stoker, write_records(tmp_path / "b.jsonl", [{"question": "Q", "answer": "A"}]), chat_template="none"
    )
    assert (example["text"], scored_texts(example)) == ("Q\nA" + END, ["A" + END])

    data = write_records(tmp_path / "c.jsonl", [{"messages": [SYSTEM, *messages("Q", "A", "R", "B")]}])
    assert "no chat template. Give --chat-template" in stoker.refusal("prepare", data=data, tokenizer="bytes")
    offered = Path(__file__).resolve().parents[2] / "examples" / "chat.jinja"
    assert scored_texts(show(stoker, data, chat_template=offered)[0]) == ["A" + END, "B" + END]
    assert show(stoker, data, chat_template=offered, tokenizer="chars")[0]["text"].endswith("### Assistant\nB" + END)


def test_tokenized_records_need_no_tokenizer_and_get_nothing_added(stoker, tmp_path):
    padded = {"input_ids": [5, 6, 70000, 8, 0], "labels": [5, -100, 70000, 8, -100], "attention_mask": [1, 1, 1, 1, 0]}
    shifted = {"input_ids": [5, 6], "labels": [6, 7]}
    data = write_records(
        tmp_path / "a.jsonl", [padded, shifted, {"input_ids": [1, 2, 3], "completion_mask": [0, 0, 1]}]
    )
    expected = [
        {"ids": [5, 6, 70000, 8], "scored": [False, False, True, True], "text": ""},
        {"ids": [1, 2, 3], "scored": [False, False, True], "text": ""},
    ]
    assert show(stoker, data, tokenizer=None) == expected
    assert "line 2: skipped a record, since its label 6 is neither -100 nor the id 5" in stoker.warnings[-1]
    assert show(stoker, stoker.json("prepare", data=data)["shards"], tokenizer=None) == expected
    bare = write_records(tmp_path / "b.jsonl", [{"input_ids": [4, 5, 6]}])
    assert show(stoker, bare, tokenizer=None) == [{"ids": [4, 5, 6], "scored": [False, True, True], "text": ""}]


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        ({"messages": messages("Q")}, "it has nothing to score"),
        ({"messages": []}, 'its field "messages" is empty'),
        ({"text": "T"}, 'it has no field "messages"'),
        ({"messages": ["Q"]}, 'its message 1 has neither a "role" nor a "from"'),
        ({"messages": messages("Q", None)}, 'its message 2 has no "content"'),
        ({"messages": sharegpt(("narrator", "Q"))}, 'its message 1 is from "narrator"'),
        ({"messages": messages([{"type": "image"}], "A")}, "a part of a message's content is not text"),
        ({"messages": [SYSTEM, *messages("Q", "A")]}, "chat.jinja, line 1: the template refuses"),
    ],
)
def test_an_odd_conversation_is_skipped_with_its_reason(stoker, tmp_path, odd, reason):
    guard = "{% if messages[0].role == 'system' %}{{ raise_exception('No system.') }}{% endif %}"
    good = {"messages": messages("Q", "A")}
    settings = {"tokenizer": "bytes", "chat_template": write_template(tmp_path, guard + TEMPLATE)}
    report = stoker.json("prepare", data=write_records(tmp_path / "a.jsonl", [odd, good, good]), **settings)
    assert [report[key] for key in ["records", "examples", "skipped"]] == [3, 2, 1]
    [warning] = stoker.warnings
    assert "a.jsonl line 1: skipped a record" in warning
    assert reason in warning
    assert "over 1%" in stoker.refusal("prepare", data=write_records(tmp_path / "b.jsonl", [good, odd] * 2), **settings)


@pytest.mark.parametrize("content", ["S", [{"type": "text", "text": "S"}]], ids=["string", "parts"])
def test_a_lost_message_and_an_empty_question_are_skipped(stoker, tmp_path, content):
    template = write_template(tmp_path, TEMPLATE.replace("in messages", "in messages if m.role != 'sytsem'"))
    talks = [{"messages": [{"role": role, "content": content}, *messages("Q", "A")]} for role in ["sytsem", "narrator"]]
    pairs = [{"question": question, "answer": "A"} for question in [" ", "Q"]]
    data = [write_records(tmp_path / "a.jsonl", talks), write_records(tmp_path / "b.jsonl", pairs)]
    assert [example["text"][:9] for example in show(stoker, data, chat_template=template)] == ["narrator>", "user>Q<|e"]
    assert 'the template leaves out the message with the role "sytsem"' in stoker.warnings[0]
    assert 'its field "question" is empty' in stoker.warnings[1]


def test_a_template_that_drops_tool_calls_is_warned_of(stoker, tmp_path):
    template = write_template(tmp_path, TEMPLATE.replace("{{ call.function|tojson }}", ""))
    show(stoker, write_records(tmp_path / "a.jsonl", [SHAPES["ShareGPT"][0]]), chat_template=template)
    assert "the tool calls of 1 conversations" in stoker.warnings[0]


def test_a_bad_template_ends_the_command_at_once(stoker, tmp_path):
    data = write_records(tmp_path / "a.jsonl", [{"messages": messages("Q", "A")}] * 2000)
    endless = "{% macro f(n) %}{{ f(n) }}{% endmacro %}{% if messages[0].content == 'Q' %}{{ f(1) }}{% endif %}"
    began = time.monotonic()
    for text, cause in [("\n{% include '/etc/passwd' %}", "line 2: "), (endless + TEMPLATE, "a.jsonl line 1: ")]:
        settings = {"chat_template": write_template(tmp_path, text), "allow_skipped": True}
        message = stoker.refusal("prepare", data=data, tokenizer="bytes", **settings)
        assert cause in message
        assert "include" in message or "deeper than the limit" in message
    assert time.monotonic() - began < 30
    assert "does not exist" in stoker.refusal("prepare", data=data, tokenizer="bytes", chat_template="chatml")


def test_prepare_reports_lengths_and_truncation(stoker, tmp_path):
    # 19 tokens of the template's, and those of the question and the answer.
    turns = [("Q", "A" + END), ("Q", "A" * 30), ("Q" * 30, "A"), ("Q", "A")]
    data = write_records(tmp_path / "a.jsonl", [{"messages": messages(*pair)} for pair in turns])
    settings = {"data": data, "tokenizer": "bytes", "chat_template": write_template(tmp_path), "seq_len": 44}
    report = stoker.json("prepare", **settings)
    assert report["lengths"] == {"shortest": 21, "median": 22, "longest": 50}
    expected = {"scored_tokens": 38, "special_tokens": 1, "truncated": 2, "dropped": 1, "sequences": 2, "fill": 85 / 88}
    assert {key: report[key] for key in expected} == expected
    assert stoker.json("prepare", **settings, pack=False)["sequences"] == 3
    assert "has nothing to score" in stoker.refusal("prepare", **settings | {"seq_len": 16})

    text = stoker("prepare", show=9, **settings).stdout
    assert f"example 4: 21 tokens, 2 scored\nuser>Q{END}\nassistant>⟦A{END}⟧\n" in text
    assert "example 3: 50 tokens, cut to 45 by --seq-len, 0 scored, so it is dropped" in text
    assert "Examples shown: 4, of 21 to 50 tokens, and --seq-len 44 cuts 2" in text
    coloured = stoker("prepare", show=9, env={"FORCE_COLOR": 1, "NO_COLOR": ""}, **settings).stdout
    assert f"assistant>\x1b[1;32mA{END}\x1b[0m\n" in coloured


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"messages": [*messages("Q"), {"role": "assistant", "content": "A", "weight": 0.1}]}, "neither 0 nor 1"),
        ({"messages": [*messages("Q"), {"role": "assistant", "content": "", "tool_calls": CALL}]}, "neither a list"),
        ({"messages": [*messages("Q"), {"role": "assistant", "content": "", "tool_calls": str([CALL])}]}, "as JSON"),
        ({"prompt": "Q", "completion": "A", "label": False}, "rejected completion"),
        ({"messages": messages("Q", "A"), "chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs"),
    ],
)
def test_a_field_that_would_change_what_is_learned_is_not_passed_over(stoker, tmp_path, record, words):
    data = write_records(tmp_path / "data.jsonl", [record])
    assert words in stoker.refusal("prepare", data=data, tokenizer="bytes", chat_template=write_template(tmp_path))


@pytest.mark.parametrize("content", ["S", [{"type": "text", "text": "S"}]], ids=["string", "parts"])
def test_a_template_that_drops_the_system_message_is_reported(stoker, tmp_path, content):
    data = write_records(tmp_path / "data.jsonl", [{"messages": [SYSTEM | {"content": content}, *messages("Q", "A")]}])
    template = write_template(tmp_path, TEMPLATE.replace("m in messages", "m in messages if m.role != 'system'"))
    stoker("prepare", data=data, tokenizer="bytes", chat_template=template)
    assert "leaves out the system message" in stoker.warnings[0]
