from tests.answers.history import MONDAY


def test_people_are_found_by_what_flyte_makes_of_their_login(history, gpuledger):
    history.person("Bob.Smith@example.com", "Bob Smith", "bob.smith@example.com")
    history.person("auth0|00uAbC", "Cy", "cy@example.com")
    history.person("d.e", "One")
    history.person("d_e", "Another")
    history.person("F.G", "Mangled")
    history.person("f-g", "Exact")
    people = {
        "bob-smith-example-com": "Bob Smith",
        "auth0-00uabc": "Cy",
        "cy@example.com": "Cy",
        "cy-example-com": "Cy",
        "d-e": None,
        "f-g": "Exact",
    }
    for number, username in enumerate(people):
        history.task(f"t{number}", "n", 0, 1, username=username, run_id=f"r{number}")

    def runs(*flags):
        found = gpuledger("runs", "--since", MONDAY.isoformat(), "-o", "json", *flags).json
        return {run["username"]: run["person"] for run in found}

    assert runs() == people
    assert runs("--user", "Bob.Smith@example.com").keys() == {"bob-smith-example-com"}
    assert len(gpuledger("people", "list", "-o", "json").json) == 6
