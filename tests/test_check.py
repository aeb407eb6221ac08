"""`lastspoke check` finds each broken invariant, and nothing in a database that is sound."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
from support.breakages import BREAKAGES, break_copies, fill
from support.living import FORGETTING, exported, live
from support.processes import lastspoke
from support.samples import file
from support.talk import assistant, user

from lastspoke import Reflection, StorageError
from lastspoke.store.address import open_dialect
from lastspoke.store.check import scan

SEEDS = int(os.environ.get("LASTSPOKE_TEST_SEEDS", "0")) or 1


@pytest.fixture
def dialect(url):
    options = {"schema": None, "pool_size": None, "timeout": None}
    with closing(open_dialect(url, **options, create=False, read_only=True)) as dialect:
        yield dialect


@pytest.fixture
def check(dialect):
    return lambda: list(scan.findings(dialect))


def test_each_invariant_is_found_when_it_is_broken(learner, url, check):
    fill(learner)
    assert check() == []
    break_copies(learner._engine.database, postgres=url.startswith("postgres"))
    found = check()

    said = {(each.user, each.cause) for each in found}
    missed = [
        (statement, cause)
        for number, (statement, causes) in enumerate(BREAKAGES.items())
        for cause in causes
        if (None if "owner number" in cause else f"copy {number}", cause) not in said
    ]
    assert missed == []
    assert "ada" not in {each.user for each in found}
    expected = [cause for causes in BREAKAGES.values() for cause in causes]
    untested = [
        (table.name, rule.cause)
        for table in scan.TABLES
        for rule in table.rules
        if not any(is_worded_as(cause, table, rule) for cause in expected)
    ]
    assert untested == []


def is_worded_as(cause, table, rule):
    return re.fullmatch(re.sub(r"\{.*?\}", ".+", f"{table.label} {rule.cause}."), cause)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_it_is_sound_during_and_after_all_that_the_interface_can_do(
    open_memory, parrot, check, seed
):
    memory = open_memory(model=parrot, background=False, reflection=Reflection(into="lore"))
    memory.users()
    random = Random(seed)

    def use():
        for steps, more in ((14, FORGETTING), (4, ())):
            live(memory, random, steps, more)
            assert not memory.namespace("restored").import_files(file(exported(memory))).broken

    with ThreadPoolExecutor(1) as threads:
        using = threads.submit(use)
        while wait([using], timeout=0.1).not_done:
            assert check() == []
        using.result()
    assert check() == []


def test_a_fork_may_lack_what_was_retracted_but_not_what_it_said(memory, check, sql):
    source = memory.conversation("source", user="ada", retain=timedelta(days=1))
    for n in range(3):
        with source.turn(user("Hi", id=f"q{n}")) as turn:
            if n == 0:
                source.fork("copies nothing").append(user("Two"))
            turn.reply(assistant("Hello", id=f"a{n}"))
    source.retract("q0")
    source.retract("a1")
    with source.turn("Left unfinished"):
        fork = source.fork("fork")
    fork.append(user("Eight"), assistant("Nine"), user("Ten"))
    assert check() == []

    sql("UPDATE conversations SET updated_at = 0 WHERE id = 'source'")
    memory.flush()
    assert not source.exists()
    assert not memory.namespace("restored").import_files(file(exported(memory))).broken
    assert check() == []

    sql("DELETE FROM messages WHERE seq = 9")
    assert [(each.namespace, each.cause) for each in check() if each.rule == "gap"] == [
        (namespace, "Message 8 is not followed by message 9, which was not forgotten.")
        for namespace in ("default", "restored")
    ]


def test_pages_stretches_and_large_bodies_leave_nothing_out(memory, check, sql, monkeypatch):
    monkeypatch.setattr(scan, "_PAGE", 2)
    monkeypatch.setattr(scan, "_STRETCH", 7)
    monkeypatch.setattr(scan, "_SMALL", 60)
    for who in "abc":
        memory.conversation("today", user=who).append(user("a" * n) for n in (1, 99, 1, 1, 99))
    assert check() == []
    sql("UPDATE messages SET body = substr(body, 2)")
    assert [(each.user, each.cause.split()[1]) for each in check()] == [
        (who, seq) for who in "abc" for seq in "12345"
    ]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_the_command_says_where_and_why_and_prints_names_as_text(memory, url, sql):
    evil = "\x1b]0;owned\x07\u202e[red]x[/]"
    memory.namespace("acme").conversation(evil, user=evil).append(user("Hi"), assistant("Hello"))
    memory.notebook("lore").remember("Trams are slow")
    sql("UPDATE conversations SET last_seq = 3")
    sql("UPDATE notes SET superseded_by = 'gone'")
    out, err = lastspoke("--db", url, "check", status=1)
    assert out.replace("\n", "").isprintable()
    assert re.search(r"acme +(\S+\[red\]x\[/\] +){2}Message 2 is not followed by message 3", out)
    assert re.search(r"default +\(notebook lore\) +Note '\w+' is superseded by 'gone'", out)
    assert "is not sound: 3 finding(s)." in err

    out, err = lastspoke("--db", url, "check", "--json", "--limit", 1, status=1)
    cause = "Message 2 is not followed by message 3, which was not forgotten."
    where = {"namespace": "acme", "user": evil, "notebook": None, "conversation": evil}
    finding = {"rule": "gap", "cause": cause, **where}
    assert json.loads(out) == {"sound": False, "findings": [finding], "more": True}


def test_it_creates_and_migrates_nothing(url, check, open_memory, sql):
    with pytest.raises(StorageError, match="lastspoke migrate"):
        check()
    assert not Path(url).exists()
    open_memory().users()
    sql("DELETE FROM lastspoke_migrations WHERE number > 1")
    with pytest.raises(StorageError, match="out of date"):
        check()


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_a_backup_is_left_as_it_was_and_damage_to_it_is_found(chat, memory, tmp_path):
    chat.append(user("Hi", id="first-id"))
    memory._engine.database.back_up(backup := tmp_path / "backup.db")
    before = backup.read_bytes()
    assert lastspoke("--db", backup, "check")[0].endswith("backup.db is sound.\n")
    assert backup.read_bytes() == before

    backup.write_bytes(before.replace(b"first-id", b"other-id", 1))  # the index keeps the old one
    assert "missing from index" in lastspoke("--db", backup, "check", status=1)[0]
