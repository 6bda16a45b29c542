"""Work in a fork. pytest has threads, so each case runs in a process of its own."""

import sys
import textwrap

from helpers.run import run_python

START = """
import os, threading, time
from itertools import takewhile
from nativefix._support import forked
forked.core_count = lambda: 2
"""


def printed(code):
    result = run_python(sys.executable, START + textwrap.dedent(code), check=True, timeout=20)
    assert not result.stderr
    return result.stdout.split()


def test_results_come_from_another_process_whatever_their_size():
    code = """
        caller = os.getpid()
        def work(turns):
            if os.getpid() != caller:
                yield from (None, bytes(1 << 20))
        with forked.in_a_fork(work) as results:
            nothing, data = results
        print(nothing, len(data))
    """
    assert printed(code) == ["None", str(1 << 20)]


def test_the_caller_takes_the_turns_that_a_slow_fork_has_not_come_to():
    code = """
        caller, (started, has_started), (done, is_done) = os.getpid(), os.pipe(), os.pipe()
        def work(turns):
            for turn in takewhile(lambda turn: turn < 4, turns):
                if os.getpid() != caller:
                    os.write(has_started, b"x")
                    os.read(done, 1)
                yield turn
            os.write(is_done, b"x")
        with forked.in_a_fork(work) as results:
            os.read(started, 1)
            print(*results)
    """
    assert printed(code) == ["1", "2", "3", "0"]


def test_an_error_is_raised_once_and_in_the_caller():
    code = """
        work = lambda turns: (1 // turn for turn in takewhile(lambda turn: turn < 3, turns))
        try:
            with forked.in_a_fork(work) as results:
                list(results)
        except ZeroDivisionError:
            print("raised")
    """
    assert printed(code) == ["raised"]


def test_the_caller_does_the_work_of_a_fork_that_was_killed():
    code = """
        caller = os.getpid()
        def work(turns):
            for turn in takewhile(lambda turn: turn < 3, turns):
                yield turn if os.getpid() == caller else os.kill(os.getpid(), 9)
        with forked.in_a_fork(work) as results:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            print(*results)
    """
    assert printed(code) == ["0", "1", "2"]


def test_a_fork_whose_results_nobody_wants_is_ended():
    code = """
        with forked.in_a_fork(lambda turns: time.sleep(60)):
            pass
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("childless")
    """
    assert printed(code) == ["childless"]


def test_there_is_no_fork_beside_a_thread():
    code = """
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        os.fork = None
        with forked.in_a_fork(lambda turns: iter([next(turns), next(turns)])) as results:
            print(*results)
    """
    assert printed(code) == ["0", "1"]


def test_the_caller_takes_no_turn_while_results_wait_for_it():
    code = """
        caller = os.getpid()
        def work(turns):
            yield from [os.getpid() == caller] * 3
        with forked.in_a_fork(work) as results:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
            print(*results)
    """
    assert printed(code) == ["False"] * 3
