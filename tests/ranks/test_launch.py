"""How ranks are started, what they print, and what signals do to them."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import time

import pytest
from cli.small_run import small_run, write_text
from ranks.running_job import (
    MPIRUN,
    MPIRUN_ENV,
    PATIENCE,
    RunningJob,
    errors_in,
    is_stopped,
    read_of_process,
    saved_steps,
    steps_logged,
    wait_for,
)

ENDLESS = 10**7


def start(stoker, settings, launcher=(), **options):
    env = stoker.env | (MPIRUN_ENV if launcher else {})
    return RunningJob([*launcher, *stoker.command("train", **settings)], env, **options)


def under_mpirun(stoker, *words):
    with RunningJob([*MPIRUN, *words], stoker.env | MPIRUN_ENV) as job:
        return job.end()


def test_ranks_speak_once_and_get_every_argument_intact(stoker, tmp_path):
    folder = tmp_path / "a b'c\"d$e;f\\é"
    folder.mkdir()
    # To mpirun, a colon starts another program.
    settings = small_run(folder, out=":")
    one = stoker.run("train", "--json", cwd=folder, **settings | {"out": "one"})
    two = stoker.run("train", "--json", cwd=folder, ranks=2, **settings)
    assert two.returncode == 0, two.stderr
    assert json.loads(two.stdout)["loss"] == pytest.approx(json.loads(one.stdout)["loss"], abs=1e-4)
    assert saved_steps(folder / ":") == [6]
    lines = two.stderr.splitlines()
    assert sum(line.startswith("model ") for line in lines) == 1
    assert len(set(lines)) == len(lines)
    assert not re.search("mpirun|-----", two.stderr)


def test_no_temporary_files_are_left(stoker, tmp_path):
    (tmp_path / "scratch").mkdir()
    done = stoker.run("train", cwd=tmp_path, env={"TMPDIR": "scratch"}, ranks=2, **small_run(tmp_path))
    assert done.returncode == 0, done.stderr
    assert not list((tmp_path / "scratch").iterdir())


def test_the_input_is_left_for_the_next_command(stoker, tmp_path):
    command = stoker.command("train", ranks=2, **small_run(tmp_path))
    script = ["bash", "-c", '"$@" >&2 && cat', "bash", *command]
    done = subprocess.run(script, env=stoker.env, input="kept", capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout == "kept", done.stderr


def test_a_run_file_from_a_pipe_reaches_all_ranks_and_a_scheduler_is_ignored(stoker, tmp_path):
    command = stoker.command("train", "/dev/stdin", **small_run(tmp_path, steps=None))
    allocation = {"SLURM_JOBID": "1", "SLURM_NODELIST": "localhost", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
    done = subprocess.run(
        command, env=stoker.env | allocation, input="steps = 3\nranks = 2", capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stderr
    assert "2 ranks" in done.stderr
    assert saved_steps(tmp_path / "run") == [3]


def test_no_list_of_machines_reaches_mpirun(stoker, tmp_path):
    absent = str(tmp_path / "absent")
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi/mca-params.conf").write_text(f"orte_default_hostfile = {tmp_path}/no-hosts\n")
    names = ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile", "HYDRA_HOST_FILE", "PBS_NODEFILE"]
    names += ["PE_HOSTFILE", "COBALT_NODEFILE", "LOADL_HOSTFILE"]
    stoker.env |= {"HOME": str(tmp_path)} | dict.fromkeys(names, absent)
    settings = small_run(tmp_path, ranks=2, steps=ENDLESS)
    with start(stoker, settings) as job:
        job.wait_for_steps(settings["out"], 1)
        assert absent.encode() not in read_of_process(job.rank(1), "environ")
        job.process.terminate()
        job.end()


def test_progress_is_redrawn_on_a_terminal(stoker, tmp_path):
    screen, terminal = pty.openpty()
    with start(stoker, small_run(tmp_path, ranks=2), stderr=terminal) as job:
        assert job.end()[0] == 0
    assert re.search(rb"\r\x1b\[Kstep 1/6[^\n]*\r\x1b\[K", os.read(screen, 1 << 16))
    os.close(screen)
    os.close(terminal)


def test_an_error_of_all_ranks_is_printed_once(stoker, tmp_path):
    settings = small_run(tmp_path, ranks=3, batch_size=3)
    write_text(settings["data"], 5)
    done = stoker.run("train", **settings)
    assert done.returncode == 2
    assert len(errors_in(done.stderr)) == 1
    assert "-----" not in done.stderr
    assert not settings["out"].exists()


def test_an_error_of_one_rank_ends_all(stoker, tmp_path):
    with open("/dev/full", "w") as full, start(stoker, small_run(tmp_path, ranks=2), stdout=full) as job:
        status, output = job.end()
    assert status == 1
    assert [error for error in errors_in(output) if "cannot write to standard output" in error], output
    assert "-----" not in output


def test_a_reader_that_has_gone_is_no_error(stoker, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with start(stoker, small_run(tmp_path, ranks=2, print_program=True), stdout=writer) as job:
        os.close(writer)
        assert job.end() == (128 + signal.SIGPIPE, "")


@pytest.mark.parametrize(
    ("number", "target"),
    [(signal.SIGTERM, "launcher"), (signal.SIGUSR1, "launcher"), (signal.SIGINT, "group"), (signal.SIGINT, "all")],
)
def test_a_signal_lets_the_ranks_finish_the_step_and_save(stoker, tmp_path, number, target):
    settings = small_run(tmp_path, ranks=2, steps=ENDLESS)
    with start(stoker, settings) as job:
        job.wait_for_steps(settings["out"], 2)
        for pid in {"launcher": [job.process.pid], "group": [-job.process.pid], "all": job.processes()}[target]:
            os.kill(pid, number)
        status, output = job.end()
    assert status == 128 + number, output
    assert not errors_in(output)
    assert saved_steps(settings["out"]) == [steps_logged(settings["out"])]


def test_a_signal_during_set_up_is_no_error(stoker, tmp_path):
    with start(stoker, small_run(tmp_path, ranks=2, steps=ENDLESS)) as job:
        job.rank(0)
        job.process.terminate()
        status, output = job.end()
    assert (status, errors_in(output)) == (128 + signal.SIGTERM, [])


def test_a_suspended_job_outlasts_its_timeout_but_not_its_launcher(stoker, tmp_path):
    settings = small_run(tmp_path, ranks=2, steps=ENDLESS, timeout=3)
    with start(stoker, settings) as job:
        job.wait_for_steps(settings["out"], 2)
        everyone = [job.process.pid, job.rank(0), job.rank(1)]

        def suspend():
            os.killpg(job.process.pid, signal.SIGTSTP)
            wait_for(lambda: all(map(is_stopped, everyone)), "the job to stop")

        suspend()
        time.sleep(3.2)
        os.killpg(job.process.pid, signal.SIGCONT)
        time.sleep(0.5)
        job.wait_for_steps(settings["out"], steps_logged(settings["out"]) + 2)

        suspend()
        job.process.kill()
        assert not errors_in(job.end()[1])


def test_mpirun_runs_one_job_and_passes_on_the_signal_to_save(stoker, tmp_path):
    settings = small_run(tmp_path, steps=ENDLESS)
    with start(stoker, settings, [*MPIRUN, "-n", 2]) as job:
        job.wait_for_steps(settings["out"], 2)
        job.process.send_signal(signal.SIGUSR1)
        status, output = job.end()
    assert status == 128 + signal.SIGUSR1
    assert output.count("stopped after step") == 1
    assert saved_steps(settings["out"]) == [steps_logged(settings["out"])]


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"ranks": 4}, {"ranks": 4}, "ranks"),
        ({"stepz": 1}, {"stepz": 1}, "there is no setting --stepz"),
        ({}, {"stepz": 1}, "on rank 1: there is no setting --stepz"),
        ({}, {"lr": 0.5}, "on rank 1: lr is 0.5, but 0.01 on rank 0"),
    ],
)
def test_tasks_with_a_wrong_command_are_refused_once(stoker, tmp_path, first, second, message):
    commands = [stoker.command("train", **small_run(tmp_path) | changes) for changes in (first, second)]
    status, output = under_mpirun(stoker, "-n", 1, *commands[0], ":", "-n", 1, *commands[1])
    assert status == 2
    [error] = errors_in(output)
    assert message in error
    assert not (tmp_path / "run").exists()


def test_other_commands_refuse_many_tasks_unless_told_that_they_are_alone(stoker, tmp_path):
    step = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2}
    settings = {"tokenizer": "bytes", "data": write_text(tmp_path / "text.txt", 99)}
    assert "`stoker prepare` runs as one process, but srun has started 2" in stoker.refusal(
        "prepare", env=step, **settings
    )
    assert not list(stoker.cache.iterdir())
    stoker("prepare", env=step | {"STOKER_ALONE": 1}, **settings)
    assert list(stoker.cache.iterdir())


def test_a_task_that_is_alone_can_launch_ranks_of_its_own(stoker, tmp_path):
    step = {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 3, "STOKER_ALONE": 1}
    assert "2 ranks: dp 2" in stoker("train", env=step, **small_run(tmp_path, steps=1), ranks=2).stderr


@pytest.mark.parametrize(
    "env", [{"PMI_RANK": 1, "PMI_SIZE": 2}, {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}], ids=["hydra", "srun"]
)
def test_a_launcher_that_the_mpi_does_not_know_is_refused(stoker, tmp_path, env):
    done = stoker.run("train", env=env | MPIRUN_ENV, **small_run(tmp_path))
    assert done.returncode == 2
    assert re.search("has started 2 tasks, but Open MPI .* sees 1", done.stderr)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("missing", ["module", "library"])
def test_without_mpi_one_rank_trains_and_more_are_refused(stoker, tmp_path, missing):
    module = stoker.program.parents[1] / "lib/stoker/libstoker_mpi.so"
    (tmp_path / "bin").mkdir()
    stoker.program = shutil.copy(stoker.program, tmp_path / "bin")
    if missing == "library":
        (tmp_path / "lib/stoker").mkdir(parents=True)
        (tmp_path / "lib/stoker" / module.name).write_bytes(module.read_bytes().replace(b"libmpi.so", b"libnot.so"))
    assert "apt-get install" in stoker.refusal("train", ranks=2, **small_run(tmp_path))
    assert not (tmp_path / "run").exists()
    stoker("train", **small_run(tmp_path))
