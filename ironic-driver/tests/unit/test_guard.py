from lostwax_ironic import guard, record


def test_an_instance_cannot_slip_out_of_the_drivers_sight(conductor):
    node = conductor.node
    node.set_instance_info("boot_interface", "lostwax")
    conductor.deploy()
    before = dict(node.instance_info)

    node.instance_info = {**before, "deploy_interface": "direct", "display_name": "mine"}
    node.save()
    guard.sweep(conductor.manager, node._context)

    node.refresh()
    assert node.instance_info == {**before, "display_name": "mine"}


def test_the_sweep_runs_by_itself_and_ends_with_the_hypervisor(copying):
    def swap():
        copying.node.set_instance_info("power_interface", "redfish")
        copying.poll()
        return copying.node.instance_info.get("power_interface")

    assert swap() is None
    record.set_complete(copying.node, leaving_seconds=0)
    assert swap() == "redfish"
