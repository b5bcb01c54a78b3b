"""The one producer process. It takes a JSON request per line, and answers with the time at which it began."""

import importlib
import json
import sys
import time

PAGE = 1000


def serve(app):
    enqueue_page = getattr(app, "enqueue_page", None)
    in_pages = {"enqueue": enqueue_page, "preload": getattr(app, "preload_page", enqueue_page)}

    answers, sys.stdout = sys.stdout, sys.stderr
    app.connect()
    print(time.monotonic(), file=answers, flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        began = time.monotonic()
        if name in in_pages:
            job, first, stop = arguments
            for start in range(first, stop, PAGE):
                in_pages[name](job, range(start, min(start + PAGE, stop)))
        else:
            getattr(app, name)(*arguments)
        print(began, file=answers, flush=True)


if __name__ == "__main__":
    serve(importlib.import_module(sys.argv[1]))
