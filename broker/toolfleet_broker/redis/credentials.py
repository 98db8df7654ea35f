"""Credentials that rotate, such as a cloud's short-lived tokens. Each new connection asks for them."""

import asyncio
import inspect
from pathlib import Path

from redis import CredentialProvider

from toolfleet_broker.redis.failures import NotReady


class RotatingCredentials(CredentialProvider):
    """Asks a redis-py `CredentialProvider`, or a function, for a password or a user and a password."""

    def __init__(self, target: str, username: str | None) -> None:
        from toolfleet_registry.loading.python import find_object  # It imports what only workers need.

        found = find_object(target, Path.cwd())
        if isinstance(found, type):
            found = found()
        self._ask = found.get_credentials if isinstance(found, CredentialProvider) else found
        if not callable(self._ask) or inspect.iscoroutinefunction(self._ask):
            raise ValueError(
                f"credential_provider {target!r} must be a redis.CredentialProvider or a sync function"
            )
        self._target, self._username = target, username

    def get_credentials(self) -> tuple[str] | tuple[str, str]:
        try:
            given = self._ask()
        except Exception as error:
            raise NotReady(
                f"the credential provider {self._target} failed: {type(error).__name__}: {error}"
            ) from None
        match (given,) if isinstance(given, str) else given:
            case (str(password),):
                return (self._username, password) if self._username else (password,)
            case (str(username), str(password)):
                return username, password
        raise NotReady(
            f"the credential provider {self._target} gave a {type(given).__name__}, "
            "where a password, or a user and a password, is needed"
        )

    async def get_credentials_async(self) -> tuple[str] | tuple[str, str]:
        return await asyncio.to_thread(self.get_credentials)  # It may fetch a token over the network.
