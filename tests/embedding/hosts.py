from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event

from sagafold import WithWorkflows


class Order(Aggregate):
    def __init__(self, note=""):
        self.note, self.marks = note, []

    @event("Marked")
    def mark(self, label):
        self.marks.append(label)


class Shop(WithWorkflows, Application):
    pass
