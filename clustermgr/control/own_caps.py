"""A user's exception to the queues' caps, for the surfaces of accounts, which lie below them."""

from scheduler.caps import exception_of as exception_of
from scheduler.caps import set_exception as set_exception
