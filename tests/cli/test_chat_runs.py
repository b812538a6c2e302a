"""Whole runs on conversations and on mixtures: what they settle, keep and leave behind."""

import datetime
import json
import tomllib

import pytest
from data.chat_data import END, TEMPLATE, messages, uneven_conversations, write_records, write_template
from small_run import curve, small_run, write_config, write_text

ANSWERS = {"a": "one", "b": "two", "c": "red", "d": "up", "e": "no", "f": "yes", "g": "cat", "h": "ten"}


@pytest.fixture
def run(tmp_path):
    data = write_records(tmp_path / "chat.jsonl", uneven_conversations(40, longest=5))
    return small_run(tmp_path, data=data, chat_template=write_template(tmp_path), seq_len=64, schedule="constant")


def recorded(run):
    return tomllib.loads((run["out"] / "run.toml").read_text())


def test_eight_answers_are_learnt_with_their_ends(stoker, run):
    write_records(run["data"], [{"question": question, "answer": answer} for question, answer in ANSWERS.items()])
    # Padding and the end of a turn have one id here, which must not keep the end from being scored.
    write_config(run["model"], hidden_size=48, pad_token_id=256, eos_token_id=256)
    stoker("train", **run | {"steps": 150})
    for question, answer in ANSWERS.items():
        said = stoker.json("generate", model=run["out"], chat=True, prompt=question, temperature=0, threads=1)
        assert said == {"text": answer, "ids": [*answer.encode(), 256]}
    assert stoker("generate", model=run["out"], chat=True, prompt="a", temperature=0).stdout == "one\n"


def test_a_model_keeps_the_template_that_was_used_and_ends_at_its_marker(stoker, run, tmp_path):
    from text.chat_reference import make_folder
    from transformers import AutoTokenizer, GenerationConfig

    tokenizer = make_folder(tmp_path, chat_template="{{ raise_exception('Not this one.') }}")
    write_config(run["model"], vocab_size=tokenizer.get_vocab_size(), eos_token_id=1)
    template = TEMPLATE.replace("{{ eos_token }}", "<stop>")
    write_template(tmp_path, template)
    stoker("train", **run | {"tokenizer": tmp_path, "steps": 30})
    run["chat_template"].unlink()
    stoker("export", run["out"], out=tmp_path / "exported")
    stop = tokenizer.token_to_id("<stop>")
    for folder in [run["out"] / "model", tmp_path / "exported"]:
        assert AutoTokenizer.from_pretrained(folder).chat_template == template
        assert GenerationConfig.from_pretrained(folder).eos_token_id == [1, stop]
    (tmp_path / "exported" / "generation_config.json").unlink()
    said = stoker.json("generate", model=tmp_path / "exported", chat=True, system="ab", prompt="a", temperature=0)
    assert said["ids"][-1] == stop


def test_chat_prompts_are_the_templates_text(stoker, run):
    model = {"model": run["model"], "tokenizer": "bytes", "max_tokens": 9, "temperature": 1, "top_k": 3}
    chat = stoker.json("generate", **model, chat=True, chat_template=run["chat_template"], system="--S", prompt="Q")
    assert chat == stoker.json("generate", **model, prompt=f"system>--S{END}\nuser>Q{END}\nassistant>")
    assert "has none. Give --chat-template" in stoker.refusal("generate", **model, chat=True, prompt="Q")
    assert "without --chat" in stoker.refusal("generate", **model, system="S", prompt="Q")


def test_the_date_is_pinned_and_a_resume_takes_the_same_steps(stoker, run, tmp_path):
    write_template(tmp_path, "{{ strftime_now('%j') }}" + TEMPLATE)
    # These two zones are never on the same day.
    east, west = {"TZ": "EAST-14"}, {"TZ": "WEST+12"}
    stoker("train", **run | {"steps": 9}, env=east)
    date = recorded(run)["template-date"]
    assert abs(datetime.date.fromisoformat(date) - datetime.date.today()).days <= 2
    stoker("train", **run | {"steps": 14}, env=west)
    stoker("train", **run | {"steps": 14, "out": tmp_path / "whole", "template_date": date})
    assert curve(stoker, run["out"]) == curve(stoker, tmp_path / "whole")
    assert "--template-date is" in stoker.refusal("train", **run, template_date="2001-02-03")
    assert "must be a day" in stoker.refusal("train", **run | {"out": tmp_path / "new"}, template_date="2001-02-30")


def test_a_resume_notices_that_other_tokens_are_scored(stoker, run):
    turns = messages("Q", "A", "R", "B")
    write_records(run["data"], [{"messages": turns}] * 9)
    stoker("train", **run)
    turns[1]["weight"] = 0
    write_records(run["data"], [{"messages": turns}] * 9)
    assert "the --data changed" in stoker.refusal("train", **run | {"steps": 9})


def test_the_validation_tail_is_whole_examples(stoker, run, tmp_path):
    records = [{"messages": messages(f"{number:02}", "ab"[number % 2])} for number in range(20)]
    write_records(run["data"], records)
    summary = stoker.json("train", **run | {"val_fraction": 0.16})
    tail = write_records(tmp_path / "tail.jsonl", records[-3:])
    result = stoker.json("eval", model=run["out"], data=tail, precision="fp32")
    assert result["tokens"] == 6
    assert summary["val_loss"] == pytest.approx(result["loss"], abs=1e-5)


def test_truncation_is_counted_and_nothing_to_score_is_an_error(stoker, run):
    write_records(run["data"], [{"messages": messages(*pair)} for pair in [("Q" * 70, "A"), ("Q", "A" * 70), "QA"]])
    stoker("train", **run)
    assert "cuts 2 examples short, of which 1 have nothing left to score and are dropped" in stoker.warnings[0]
    assert "nothing to score" in stoker.refusal("train", **run | {"seq_len": 8, "out": run["out"].with_name("new")})


def test_defaults_cut_nothing_and_the_plan_is_of_the_same_program(stoker, run):
    write_config(run["model"], max_position_embeddings=4096)
    derived = run | dict.fromkeys(["seq_len", "batch_size", "val_fraction", "steps"]) | {"epochs": 1}
    summary = stoker.json("train", **derived)
    assert stoker.warnings == []
    assert [recorded(run)[name] for name in ["seq-len", "batch-size", "val-fraction"]] == [128, 2, 0.05]
    plan = stoker.json("plan", **derived)
    assert plan["layout"]["micro_batch"] == summary["layout"]["micro_batch"]
    assert plan["memory"] | {"reserve": 0} == summary["memory"] | {"reserve": 0}


def test_weights_set_the_shares_of_text_and_conversations(stoker, run, tmp_path):
    # A conversation fills 20 rows of its sequence, and text all 32.
    write_records(run["data"], [{"messages": messages("Q", "A")}] * 50)
    text = write_text(tmp_path / "text.txt", 32 * 6)
    mixed = run | {"data": [f"{run['data']}:0.5", f"{text}:1.5"], "seq_len": 32, "val_fraction": 0.1}
    summary = stoker.json("train", **mixed)
    assert [line["tokens"] for line in stoker.metrics(run["out"])] == [step * (20 + 3 * 32) for step in range(1, 7)]
    assert summary["val_loss"] > 0
    assert json.dumps(recorded(run)["data"]) == json.dumps(mixed["data"])
    assert "the --data changed" in stoker.refusal("train", **mixed | {"data": [f"{run['data']}:2", text]})
    assert "would have no effect" in stoker.refusal("eval", model=run["out"], data=mixed["data"])
