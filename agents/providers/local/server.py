"""The child process: llama.cpp's server, for as long as the parent holds its standard input open.

It reads its configuration as one line of JSON and prints its URL. It runs as a script, so it does not import Django.
"""

import json
import os
import sys
import threading

SLOT_COUNT = 2  # concurrent requests; further ones are queued. Each slot allocates a full KV cache
PROMPT_CACHE_MIB = 512  # holds the prompts of sessions that are not in a slot
MIN_CACHE_REUSE_TOKENS = 64  # the shortest cached chunk that is shifted and reused when earlier text is removed
LOG_ERRORS_ONLY = 1


def exit_with_parent() -> None:
    """Exit when standard input closes, which happens on any exit of the parent, including SIGKILL."""
    sys.stdin.read()
    os._exit(0)


def main() -> None:
    """Start the server, print its URL and block."""
    config = json.loads(sys.stdin.readline())
    threading.Thread(target=exit_with_parent).start()
    parent_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # redirects llama.cpp's standard output to the log

    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = config["path"]
    params.chat_template = config["chat_template"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [config["key"]]
    params.n_parallel, params.n_ctx, params.kv_unified = SLOT_COUNT, SLOT_COUNT * config["context_tokens"], False
    params.cache_prompt, params.cache_ram_mib, params.n_cache_reuse = True, PROMPT_CACHE_MIB, MIN_CACHE_REUSE_TOKENS
    params.cpuparams.n_threads = config["generation_threads"]
    params.cpuparams_batch.n_threads = config["prompt_threads"]
    params.use_jinja, params.ui, params.endpoint_slots, params.offline = True, False, False, True
    params.verbosity = LOG_ERRORS_ONLY
    server = xllamacpp.Server(params)
    print(server.listening_address, file=parent_pipe, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
