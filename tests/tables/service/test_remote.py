import pytest

from rayps.tables.service.remote import InProcess, Stub, Via, blocking, remote


class Server:
    def join(self, first, second="b", third="c"):
        return first + second + third


class ServerStub(Stub):
    start = remote(Server.join)
    join = blocking(Server.join)


def test_keywords_reach_the_method_in_its_own_order():
    stub = ServerStub(InProcess(Server()))
    assert stub.start("x", third="z", second="y").result() == "xyz"
    assert stub.join("x", third="z") == "xbz"


def test_a_keyword_that_could_not_travel_is_refused_when_the_stub_is_declared():
    with pytest.raises(TypeError, match="keyword-only"):
        remote(lambda self, *, served=False: None)


def test_a_call_is_passed_on_to_an_object_inside_another():
    class Holder:
        def forward(self, call):
            return call.on(Server())

    class HolderStub(Stub):
        forward = remote(Holder.forward)

    assert ServerStub(Via(HolderStub(InProcess(Holder())).forward)).join("x") == "xbc"
