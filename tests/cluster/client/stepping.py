"""A client whose requests go to the real API server, with a test's own steps between them."""

import tpusystem


def _nothing(method, url):
    pass


def stepped_client(tenant, before_request=_nothing, after_request=_nothing):
    client = tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig)
    send = client.server._pool.request

    def request(method, url, **options):
        before_request(method, url)
        response = send(method, url, **options)
        after_request(method, url)
        return response

    client.server._pool.request = request
    return client
