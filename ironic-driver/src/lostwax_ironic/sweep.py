"""Delete boot media that no node owns.

They are left behind by a conductor that was down when its node finished, moved or was deleted.
"""

from ironic.common import exception, states
from ironic.common.context import RequestContext
from ironic.objects.node import Node
from oslo_log import log

from lostwax_ironic import journal, publisher, record

LOG = log.getLogger(__name__)

_CHECKING = (states.INSPECTING, states.INSPECTWAIT)


def run(context: RequestContext) -> None:
    """Go once through the web server's folder.

    A node says that it needs media before they are published, and the files are listed before
    their node is read, so this needs no lock. Age never counts, and neither does the node's
    conductor, which may share the folder.
    """
    for uuid, files in publisher.files_by_node().items():
        if not _owns_media(context, uuid):
            for path in files:
                path.unlink(missing_ok=True)
            LOG.info("Deleted boot media that node %s no longer needs", uuid)


def _owns_media(context: RequestContext, uuid: str) -> bool:
    try:
        node = Node.get_by_uuid(context, uuid)
    except exception.NodeNotFound:
        return False
    return record.needs_media(node) or journal.is_open(node) or node.provision_state in _CHECKING
