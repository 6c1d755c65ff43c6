import grimp


def test_no_import_cycle_passes_through_a_folders_own_init():
    """import-linter finds every other cycle, but compares only the siblings in a folder."""
    graph = grimp.build_graph("hames", cache_dir=None)
    cycles = [
        chain
        for module in graph.modules
        for folder in graph.find_modules_directly_imported_by(module)
        if module.startswith(f"{folder}.") and (chain := graph.find_shortest_chain(folder, module))
    ]
    assert cycles == []
