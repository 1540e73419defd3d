"""Commands on many workflows at once."""

from sagafold.api.listing import Listing
from sagafold.api.steering import Steering


class Repairing(Steering, Listing):
    pass
