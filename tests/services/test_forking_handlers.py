JOBS = """
import multiprocessing

def idle(started):
    started.set()
    time.sleep(600)

@app.job("fork")
def fork(ctx):
    context = multiprocessing.get_context("fork")
    started = context.Event()
    child = context.Process(target=idle, args=[started])
    child.start()
    started.wait()
    child.terminate()
    child.join()
    note("joined", code=child.exitcode)
"""


def test_terminating_a_process_that_a_handler_forked_stops_that_process_only(new_system):
    system = new_system("sqlite")
    job = system.deploy(JOBS)["fork"]
    system.start("worker")

    for count in (1, 2):
        job.enqueue()
        system.wait_for_count("fork", "done", count)

    first, second = system.notes("joined")
    assert (first["code"], first["pid"]) == (-15, second["pid"])
