"""The output of `rebe audit`, and of a gate."""

import json
from collections.abc import Iterable

from rebe_core.analysis.decision import Decision
from rebe_core.cli.layout import new_table, open_console, printable
from rebe_core.jobs.audit import Audit
from rebe_core.reporting.audit_report import Block, audit_blocks, gate_blocks
from rebe_core.reporting.decisions import sentences


def print_audit(result: Audit, gate: Decision | None, *, as_json: bool) -> None:
    if as_json:
        verdict = {"gate": gate.word, "gate_reasons": sentences(gate, len(gate.reasons))} if gate else {}
        print(json.dumps(result._json() | verdict, indent=1))
    else:
        print_blocks([*audit_blocks(result._json()), *gate_blocks(gate)])


def print_blocks(blocks: Iterable[Block]) -> None:
    console = open_console()
    for position, block in enumerate(blocks):
        if block.table:
            header, *rows = ([printable(value) for value in row] for row in block.table)
            table = new_table(*header, words=block.words)
            for row in rows:
                table.add_row(*row)
            console.print(table, "", sep="\n")
        else:
            text = f"\n{block.text}" if block.heading and position else block.text
            console.print(printable(text), style="bold" if block.heading else None, soft_wrap=not console.is_terminal)
