from tpusystem_cli.options.system import SystemOptions


def test_a_service_account_is_added_to_the_stored_template_and_takes_nothing_from_it():
    stored = {"spec": {"hostNetwork": True, "serviceAccountName": "old"}}

    fields = SystemOptions(service_account="trainer").spec_fields(lambda: stored)

    assert fields == {"template": {"spec": {"hostNetwork": True, "serviceAccountName": "trainer"}}}
