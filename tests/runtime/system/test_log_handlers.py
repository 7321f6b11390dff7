"""Which threads' messages reach a handler."""

import asyncio
import logging
import threading

from rbi.runtime.system.log_handlers import messages_on_terminal


def test_a_thread_that_works_for_the_block_is_heard_and_another_runs_thread_is_not(capsys):
    log = logging.getLogger("rbi.test")
    with messages_on_terminal():
        log.info("own")
        asyncio.run(asyncio.to_thread(log.info, "delegated"))
        other = threading.Thread(target=log.info, args=["another run"])
        other.start()
        other.join()
    log.info("afterwards")
    assert capsys.readouterr().out.splitlines() == ["own", "delegated"]
