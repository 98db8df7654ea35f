"""The errors of a Redis that may serve the same request later."""

from redis import exceptions

from toolfleet_broker.errors import FleetFull, FleetUnavailable

OUTAGE = (FleetUnavailable, FleetFull, exceptions.ResponseError)
