"""The steps of a search, for every loader."""

from enum import Enum


class Rule(Enum):
    """A step of a search, and so the reason why a file won. The values are part of the JSON."""

    ALREADY_LOADED = "already loaded"
    BY_PATH = "named by its path"
    SYSTEM = "system folder"
    TARGET_SYSTEM = "left to the target system"
    ADD_PATH = "--add-path"
    INCLUDE = "--include"
    OBSERVED = "mapped"

    LD_PRELOAD = "LD_PRELOAD"
    RPATH = "RPATH"
    LD_LIBRARY_PATH = "LD_LIBRARY_PATH"
    RUNPATH = "RUNPATH"
    CACHE = "ld.so.cache"
    PART_OF_MUSL = "part of musl"

    API_SET = "API set"
    KNOWN_DLL = "KnownDLLs"
    PRELOADED = "preloaded by the wheel's loader"
    DLL_FOLDER = "folder of the DLL being loaded"
    PROGRAM_FOLDER = "program's folder"
    ADDED_FOLDER = "add_dll_directory"
    WINDOWS_FOLDER = "Windows folder"
    PATH = "PATH"
    ENVIRONMENT = "the environment"
    TARGET_WINDOWS = "the target system"
