"""Optuna's dashboard on `optuna.db`, closed to other sites: `python -m study.views.dashboard PORT`.

The dashboard can delete studies and has no login, yet checks neither Host nor Origin.
"""

import re
import sys
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for a tunnel's sake


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


def _guarded(application: WSGIApplication) -> WSGIApplication:
    def answer(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        host = request.get("HTTP_HOST", "")
        own_origin = f"http://{host}"
        if _LOOPBACK.fullmatch(host) and request.get("HTTP_ORIGIN", own_origin) == own_origin:
            return application(request, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"The dashboard answers only its own pages, on 127.0.0.1 or localhost.\n"]

    return answer


if __name__ == "__main__":
    from optuna_dashboard import wsgi

    make_server("127.0.0.1", int(sys.argv[1]), _guarded(wsgi("sqlite:///optuna.db")), _Server).serve_forever()
