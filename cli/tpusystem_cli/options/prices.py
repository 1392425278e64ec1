"""Prices of chips, as people write them."""

import typer

from tpusystem.client.diagnostics.usage import Prices


def parse_prices(texts: list[str]) -> Prices:
    prices = {}
    for text in texts:
        accelerator, _, amount = text.rpartition("=")
        try:
            prices[accelerator.strip()] = float(amount.strip().strip("$€£"))
        except ValueError:
            raise typer.BadParameter(f"{text!r} is not a price. Write 1.20, or v5e=1.20.") from None
    if len(prices) < len(texts) or ("" in prices and texts[1:]):
        raise typer.BadParameter("Give one price for all accelerators, or one for each.")
    return prices.get("", prices)
