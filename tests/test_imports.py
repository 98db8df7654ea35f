from graphlib import TopologicalSorter

import grimp

PACKAGES = ("toolfleet", "toolfleet_worker", "toolfleet_broker", "toolfleet_registry")


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports) > 100
