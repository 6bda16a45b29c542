"""Work in a fork. pytest has threads, so each case runs in a process of its own."""

import sys
import textwrap

from helpers.run import run_python

START = """
import os, threading, time
from nativefix._support import forked
forked.core_count = lambda: 2
"""


def printed(code):
    result = run_python(sys.executable, START + textwrap.dedent(code), check=True, timeout=20)
    assert not result.stderr
    return result.stdout.split()


def test_the_results_come_from_another_process_whatever_their_size():
    code = """
        with forked.in_a_fork(lambda: iter([os.getpid(), None, bytes(1 << 20)])) as results:
            worker, nothing, data = results
        print(worker != os.getpid(), nothing, len(data))
    """
    assert printed(code) == ["True", "None", str(1 << 20)]


def test_an_error_is_raised_once_and_in_the_caller():
    code = """
        try:
            with forked.in_a_fork(lambda: (1 // x for x in (1, 0))) as results:
                for each in results:
                    print(each)
        except ZeroDivisionError:
            print("raised")
    """
    assert printed(code) == ["1", "raised"]


def test_the_caller_does_the_rest_of_the_work_of_a_fork_that_was_killed():
    code = """
        caller = os.getpid()
        def work():
            yield os.getpid() == caller
            yield os.getpid() == caller or os.kill(os.getpid(), 9)
        with forked.in_a_fork(work) as results:
            print(*results)
    """
    assert printed(code) == ["False", "True"]


def test_a_result_comes_before_the_next_is_ready_and_an_unwanted_fork_is_ended():
    code = """
        with forked.in_a_fork(lambda: map(time.sleep, (0, 60))) as results:
            next(results)
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("childless")
    """
    assert printed(code) == ["childless"]


def test_there_is_no_fork_beside_a_thread():
    code = """
        threading.Thread(target=time.sleep, args=[60], daemon=True).start()
        with forked.in_a_fork(lambda: iter([os.getpid()])) as results:
            print(list(results) == [os.getpid()])
    """
    assert printed(code) == ["True"]
