"""Tell who has made a request that Ironic's own policy lets owners and lessees make too."""

from ironic.common import policy as ironic_policy
from ironic.common.context import RequestContext

from lostwax_ironic.conf import CONF


def is_operator(context: RequestContext) -> bool:
    """Ask Ironic's rule for service steps as if the node were nobody's."""
    if CONF.auth_strategy != "keystone":
        return True
    rule = "baremetal:node:set_provision_state:service_steps"
    values = dict(context.to_policy_values())
    # RPC drops the name that tells the services' project, but brings what Keystone said.
    project = (context.auth_token_info or {}).get("token", {}).get("project", {})
    values["project_name"] = context.project_name or project.get("name")
    # As in the API, the target has config.service_project_name only if that project is elevated.
    is_allowed = ironic_policy.check(rule, values, values)
    return bool(is_allowed and {"admin", "service"} & _roles(context))


def is_service(context: RequestContext) -> bool:
    """Tell whether it is a service, such as Nova, in any scope."""
    return "service" in _roles(context)


def _roles(context: RequestContext) -> set[str]:
    return {role.lower() for role in context.roles}
