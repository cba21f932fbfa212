"""The ways in which multiprocessing can call a function in a worker."""

import contextlib


def answer(receive, send, job):
    while (argument := receive()) is not None:
        send(job(argument))


def pipe(context):
    ours, theirs = context.Pipe()
    return ours.send, ours.recv, theirs.recv, theirs.send


def one_way_pipes(context):
    (take_request, request), (take_reply, reply) = context.Pipe(False), context.Pipe(False)
    return request.send, take_reply.recv, take_request.recv, reply.send


def queues(kind):
    def make(context):
        requests, replies = getattr(context, kind)(), getattr(context, kind)()
        return requests.put, replies.get, requests.get, replies.put

    return make


TRANSPORTS = {
    "Pipe": pipe,
    "two one-way Pipes": one_way_pipes,
    "SimpleQueue": queues("SimpleQueue"),
    "Queue": queues("Queue"),
}


@contextlib.contextmanager
def worker(context, transport, job):
    """Gives a function that calls `job` in a worker. Only the argument and the result travel."""
    send, receive, *its_ends = TRANSPORTS[transport](context)
    process = context.Process(target=answer, args=(*its_ends, job), daemon=True)
    process.start()

    def call(argument):
        send(argument)
        return receive()

    yield call
    send(None)
    process.join()
