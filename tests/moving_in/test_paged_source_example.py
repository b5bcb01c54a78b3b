PAGES = {"first": ([1, 2, 3], "b"), "b": ([4, 5, 6], "c"), "c": ([7], None)}


def test_a_failed_scan_resumes_at_its_page_and_a_429_uses_no_attempt(
    load_example, cronfan_harness, partner, monkeypatch
):
    trouble = {"/contacts?page=c": 503, "/contacts/2/refresh": 429}

    def answer(request):
        ids, following = PAGES.get(request.path.partition("=")[2], ([], None))
        contacts = [{"id": number, "email": f"{number}@example.com"} for number in ids]
        return trouble.pop(request.path, 200), {"contacts": contacts, "next": following}

    partner.answer = answer
    monkeypatch.setattr("cronfan_scheduler.fan_out.pages.PAGE_ITEMS", 5)
    harness = cronfan_harness(load_example("paged_source", "contacts").app, now="2026-05-01")
    harness.advance(hours=4)

    [run] = harness.runs("refresh-contacts")
    assert (run.state, run.counts.done) == ("succeeded", 7)
    paths = [request.path for request in partner.requests]
    assert [path.partition("=")[2] for path in paths if "page" in path] == ["first", "b", "c", "b", "c"]
    assert sorted(int(path.split("/")[2]) for path in paths if "refresh" in path) == [1, 2, 2, 3, 4, 5, 6, 7]
    assert {item.attempts for item in harness.items("refresh-contacts")} == {1}
