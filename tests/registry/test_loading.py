import pytest

from tests.registry import project_folder
from toolfleet import ToolfleetError, execute_tool_calls
from toolfleet_registry.loading import load_tools

write = project_folder.write

SHOP = """
from toolfleet import Registry, tool

@tool
def stock(ctx) -> int:
    return ctx.deps["stock"]

@tool
def unlisted(): ...

def lifespan():
    yield {"stock": 7}

registry = Registry([stock], lifespan=lifespan)
both = [stock, unlisted]
number = 3
"""


@pytest.mark.parametrize("target", ["shop", "shop:registry", "shop.py", "./shop.py:registry"])
async def test_a_module_in_the_current_folder_loads_with_its_lifespan(write, target):
    write("shop.py", SHOP)
    registry = load_tools(target)
    assert list(registry) == ["stock"]
    assert await execute_tool_calls([{"name": "stock"}], registry) == ["7"]


def test_an_attribute_may_be_a_list_or_one_tool(write):
    write("shop.py", SHOP)
    assert list(load_tools("shop:both")) == ["stock", "unlisted"]
    assert list(load_tools("shop:unlisted")) == ["unlisted"]


async def test_a_bare_module_serves_its_marked_tools_and_keeps_their_conditions(write):
    write(
        "shop.py",
        """
        from toolfleet import FunctionTool, Step, tool

        def plain(): ...

        @tool
        def ping(): return "pong"

        @tool
        def wipe(): return "wiped"

        alias, never = ping, Step(wipe, when=False)
        """,
    )
    registry = load_tools("shop")
    assert list(registry) == ["ping", "wipe"]
    assert "not available" in (await execute_tool_calls([{"name": "wipe"}], registry))[0]


async def test_a_file_in_a_package_elsewhere_works_in_a_child_process(write):
    write("src/store/__init__.py", "")
    write("src/store/prices.py", "PRICE = 5")
    write(
        "src/store/my-tools.py",
        """
        from toolfleet import tool
        from .prices import PRICE

        @tool(process=True)
        def price(): return PRICE
        """,
    )
    registry = load_tools("src/store/my-tools.py")
    assert await execute_tool_calls([{"name": "price"}], registry) == ["5"]
    await registry.aclose()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("shpo", "no module named 'shpo' in"),
        ("shop:registy", "shop:registy: there is no attribute 'registy'; did you mean 'registry'"),
        ("shop:number", "shop:number: expected a function"),
        ("shop:", "is not a target"),
        ("", "is not a target"),
        ("folder/shop", "is not a target"),
        ("absent.py", "absent.py: no such file"),
        ("empty", "empty: no tools found"),
        ("needy", r"needy.py:2: ModuleNotFoundError: No module named 'absent_dependency'"),
        ("broken.py", r"SyntaxError.*broken.py, line 1"),
        ("two", "several registries; add one of :a, :b"),
        ("json.py", "another module is already named 'json'"),
    ],
)
def test_a_bad_target_says_what_and_where(write, target, message):
    write("shop.py", SHOP)
    write("empty.py", "")
    write("needy.py", "import os\nimport absent_dependency")
    write("broken.py", "def (")
    write("two.py", "from toolfleet import Registry\na, b = Registry(), Registry()")
    write("json.py", SHOP)
    with pytest.raises(ToolfleetError, match=message):
        load_tools(target)
