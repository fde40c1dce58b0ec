"""The images' health check: exits with 0 if the service on CSILINK_HTTP_PORT is serving."""

import os
import ssl
import sys
from http import HTTPStatus
from http.client import HTTPConnection, HTTPSConnection

_TIMEOUT_S = 2

if __name__ == "__main__":
    # Unlike urllib, this ignores the proxy variables that Docker passes into containers.
    port = int(os.environ["CSILINK_HTTP_PORT"])
    connection = HTTPConnection("127.0.0.1", port, timeout=_TIMEOUT_S)
    certificate = os.environ.get("CSILINK_TLS_CERT")
    if certificate:
        # The server is this container itself, and its certificate does not name 127.0.0.1.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        context.load_cert_chain(certificate, os.environ["CSILINK_TLS_KEY"])
        connection = HTTPSConnection("127.0.0.1", port, timeout=_TIMEOUT_S, context=context)
    connection.request("GET", "/healthz")
    sys.exit(0 if connection.getresponse().status == HTTPStatus.OK else 1)
