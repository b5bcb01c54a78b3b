"""A `cronfan` command that ends with its parent, the demo, even if that is killed."""

from cronfan.runtime.processes import adopt

if __name__ == "__main__":
    orders = adopt()
    from cronfan_tools.cli import main

    main(orders["arguments"])
