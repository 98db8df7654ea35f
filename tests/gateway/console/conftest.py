from tests.gateway.console.pages import _shared_shop, browser, page, shop

__all__ = ["_shared_shop", "browser", "page", "shop"]
