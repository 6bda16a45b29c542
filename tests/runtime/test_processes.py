"""The hook among threads and processes, in archives, and at the end of the interpreter's life."""

import sys
import textwrap
import zipapp

import pytest

from helpers.cache import ROOT
from helpers.run import run
from nativefix import vendor_hook

pytestmark = pytest.mark.slow

PRINT = "import ext; print(ext.value())"
# Starts a thread that imports `ext`, and goes on when the hook is about to run `elf_search.py`.
# That thread then waits for `resume`, but not long, as the hook may hold up this one.
IN_THE_MIDDLE = """
        import sys, threading
        reached, resume = threading.Event(), threading.Event()
        def pause(event, args):
            if event == "exec" and args[0].co_filename.endswith("_core/elf_search.py"):
                reached.set()
                resume.wait(0.2)
        sys.addaudithook(pause)
        thread = threading.Thread(target=__import__, args=["ext"])
        thread.start()
        assert reached.wait(60)
"""


def test_other_threads_keep_the_applications_modules(python, modules, tmp_path):
    """The hook needs the standard library's `mmap`, and has no use for `secrets`."""
    for name in ("mmap", "secrets"):
        (tmp_path / f"{name}.py").write_text(f"print('my {name}')")
    code = f"""
        import mmap as first, secrets
        {IN_THE_MIDDLE}
        import secrets, mmap
        resume.set(), thread.join()
        print(mmap is first, __import__("ext").value())
    """
    output = python(code, tmp_path, modules.site, check=True).stdout
    assert output == "my mmap\nmy secrets\nTrue 1\n"


def test_a_child_that_is_forked_while_the_hook_imports_itself(python, modules):
    code = f"""
        import os, signal
        {IN_THE_MIDDLE}
        if not os.fork():
            signal.alarm(20)
            import later
            os._exit(later.value())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code, modules.site, check=True).stdout == "12\n"


@pytest.mark.parametrize("function", ["torch_installation", "other_installations", "search_paths"])
def test_a_child_that_is_forked_while_another_thread_searches(python, modules, function):
    code = f"""
        import os, signal, threading
        reached = threading.Event()
        def pause(frame, event, _):
            if frame.f_code.co_name == {function!r} and not reached.is_set():
                reached.set()
                threading.Event().wait()
        threading.setprofile(pause)
        threading.Thread(target=__import__, args=["ext"], daemon=True).start()
        assert reached.wait(60)
        if not os.fork():
            signal.alarm(20)
            import later
            os._exit(later.value())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code, modules.site, check=True).stdout == "12\n"


def test_no_other_thread_runs_and_forks_while_the_hook_asks_the_loader(python):
    """Python changes threads only where a call lets go of the GIL, or after the interval."""
    code = """
        import sys, threading, time
        from nativefix._runtime.linux import _ask_loader
        turns = []
        def take_turns():
            while True:
                turns.append(time.sleep(0.0001))
        sys.setswitchinterval(60)
        threading.Thread(target=take_turns, daemon=True).start()
        before = len(turns)
        for _ in range(2000):
            _ask_loader("libabsent.so.1"), _ask_loader("libc.so.6")
        print(len(turns) - before)
    """
    assert python(code, check=True).stdout == "0\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_get_the_cure_and_hand_back_the_cause(modules, tmp_path, method):
    code = f"""
        import nativefix; nativefix.install()
        import multiprocessing
        def work(name):
            return __import__(name).value()
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(work, ["ext"]))
                pool.apply(work, ["bad"])
    """
    (tmp_path / "main.py").write_text(textwrap.dedent(code))
    path = f"{modules.site}:{modules.broken}:{ROOT / 'src'}"
    result = run(sys.executable, "-S", tmp_path / "main.py", env={"PYTHONPATH": path})
    assert result.stdout == "1\n"
    assert "-cublas-cu12" in result.stderr.rpartition("ImportError: ")[2]


def test_a_vendored_copy_in_a_zipapp_under_an_isolated_python(modules, tmp_path):
    vendor_hook(tmp_path / "app")
    (tmp_path / "app/__main__.py").write_text(
        "import sys, nativefix_hook; nativefix_hook.install(); sys.path += sys.argv[1:]\n"
        f"{PRINT}; import bad"
    )
    zipapp.create_archive(tmp_path / "app")
    result = run(sys.executable, "-IS", tmp_path / "app.pyz", modules.site, modules.broken)
    assert result.stdout == "1\n"
    assert "-cublas-cu12" in result.stderr


def test_a_copy_that_another_has_replaced_still_knows_its_folders(python, modules, tmp_path):
    vendor_hook(tmp_path)
    code = f"""
        nativefix.install(add_paths={str(modules.site / "nvidia/cufft/lib")!r})
        import nativefix_hook; nativefix_hook.install()
        print(nativefix.preload("cufft")[0].source)
    """
    assert python(code, tmp_path, check=True).stdout == "add_paths\n"


def test_loads_while_python_shuts_down(python, modules):
    """At the very end nothing can be imported, and the caller gets the loader's own answer."""
    code = f"""
        import atexit, ctypes, os, sys
        class Last:
            def __del__(self, CDLL=ctypes.CDLL, write=os.write, OSError=OSError):
                try:
                    CDLL("libcublas.so.12")
                except OSError as error:
                    write(1, b"%d" % ("cannot open shared object" in f"{{error}}"))
        last = Last()
        atexit.register(exec, {PRINT + "; sys.stdout.flush()"!r}, globals())
        sys.stderr.close()
    """
    assert python(code, modules.site, env={"NATIVEFIX_DEBUG": 1}).stdout == "1\n1"
