"""Makes `pyplot.show()` send the open figures to the notebook. Only matplotlib imports this."""

from matplotlib.backends.backend_agg import FigureCanvasAgg

from tpusystem_agent.session.interpreter.display import show_open_figures

FigureCanvas = FigureCanvasAgg


def show(*_: object, **__: object) -> None:
    show_open_figures()
