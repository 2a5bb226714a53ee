"""Each kind of price file, read without a database."""

import json
from datetime import UTC, datetime

import pytest

from gpuledger.errors import UserError
from gpuledger.formats.sheets import IMPORT
from gpuledger.ledger.imports.price_files import read_price_file
from gpuledger.ledger.imports.price_keys import Key
from tests.prices.machines import CASES

HISTORY = (CASES / "spot-history.json").read_text()
RECORDS = json.loads(HISTORY)["SpotPriceHistory"]
OWN_HEADER = "instance_type,region,capacity_type,price_per_hour,zone,gpu_model,gpus\n"


def read(text):
    return read_price_file(text.encode()).prices


def table(name):
    """By type, capacity type and whatever else the key names but the region."""
    return {
        tuple(part for part in (price.instance_type, *price.key[2:6]) if part is not None): price.price_per_hour
        for price in read((CASES / name).read_text())
        if price.region != "westeurope"
    }


def test_aws_has_on_demand_prices_by_region_and_spot_prices_by_zone():
    assert table("aws.csv") == {
        ("g5.2xlarge", "on-demand"): 1.212,
        ("g5.2xlarge", "spot"): 0.5,
        ("g5.2xlarge", "spot", "use1-az1"): 0.5,
        ("g5.2xlarge", "spot", "use1-az2"): 0.5,
        ("g6f.large", "on-demand"): 0.25,
        ("m5.xlarge", "on-demand"): 0.192,
        ("m5.xlarge", "spot", "use1-az1"): 0.07,
        ("p5.48xlarge", "on-demand"): 55.04,
        ("p5.48xlarge", "spot"): 4.945,
        ("p5.48xlarge", "spot", "use1-az1"): 3.29,
        ("p5.48xlarge", "spot", "use1-az2"): 6.6,
    }


def test_googles_gpus_are_added_to_their_machines_and_no_gpu_machine_is_priced_without_them():
    assert table("gcp.csv") == {
        ("a2-highgpu-2g", "on-demand"): 7.5,
        ("a2-highgpu-2g", "spot"): 3.25,
        ("a2-ultragpu-1g", "on-demand"): 5.1,
        ("a3-megagpu-8g", "on-demand"): 92.5,
        ("a3-megagpu-8g", "spot"): 24,
        ("a4-highgpu-8g", "on-demand"): 90,
        ("a4-highgpu-8g", "spot"): 40,
        ("e2-standard-4", "on-demand"): 0.13,
        ("e2-standard-4", "spot"): 0.06,
        ("g2-standard-24", "on-demand"): 2,
        ("g2-standard-24", "spot"): 0.9,
        ("n1-standard-8", "on-demand", 0): 0.38,
        ("n1-standard-8", "spot", 0): 0.08,
        ("n1-standard-8", "on-demand", "T4", 1): 0.73,
        ("n1-standard-8", "spot", "T4", 1): 0.23,
        ("n1-standard-8", "on-demand", "T4", 4): 1.78,
        ("n1-standard-8", "spot", "T4", 4): 0.68,
        ("n1-standard-8", "on-demand", "V100", 1): 2.88,
        ("n1-standard-8", "spot", "V100", 1): 1.08,
    }


def test_azure_has_no_zones_and_its_spot_prices_are_not_believed():
    found = read((CASES / "azure.csv").read_text())
    assert [price for price in found if "t4" in price.instance_type] == [
        Key("standard_nc4as_t4_v3", "eastus", "on-demand").at(0.53),
        Key("standard_nc4as_t4_v3", "westeurope", "on-demand").at(0.66),
    ]


def test_a_catalog_with_an_empty_capacity_type_is_a_catalog_and_our_own_file_with_a_spot_column_is_not():
    header, *rows = (CASES / "aws.csv").read_text().splitlines()
    assert read("\n".join([f"{header},capacity_type", *(f"{row}," for row in rows)])) == read(
        "\n".join([header, *rows])
    )
    own = read_price_file(b"instance_type,region,capacity_type,price,spot price\nrack,,reserved,2,1\n")
    assert (own.prices, own.ignored_columns) == ([Key("rack", None, "reserved").at(2)], ["spot price"])


def lines(separator, records, *before):
    return "".join(separator.join([*before, *record]) + "\n" for record in records)


WITHOUT_IDS = [[value for name, value in record.items() if name != "AvailabilityZoneId"] for record in RECORDS]
HISTORIES = {
    "JSON": HISTORY.encode(),
    "from PowerShell": HISTORY.replace("\n", "\r\n").encode("utf-8-sig"),
    "times of version 1": HISTORY.replace("+00:00", ".000Z").encode(),
    "only the list": json.dumps(RECORDS).encode(),
    "appended": "\n".join(json.dumps({"SpotPriceHistory": part}) for part in (RECORDS[:3], [], RECORDS[2:])).encode(),
    "text": lines("\t", map(dict.values, RECORDS), "SPOTPRICEHISTORY").encode(),
    "older text": lines("\t", WITHOUT_IDS, "SPOTPRICEHISTORY").encode(),
    "CSV": lines(",", [RECORDS[0], *map(dict.values, RECORDS)]).encode(),
}


@pytest.mark.parametrize("data", HISTORIES.values(), ids=HISTORIES)
def test_the_spot_history_gives_linux_prices_by_zone_and_time(data):
    a, b = (Key("p5.48xlarge", "us-east-1", "spot", zone) for zone in ("us-east-1a", "us-east-1b"))
    assert read_price_file(data).prices == [
        a.at(4, datetime(2025, 3, 3, 1, tzinfo=UTC)),
        b.at(6.6, datetime(2025, 3, 2, 22, 14, 9, tzinfo=UTC)),
        a.at(3.29, datetime(2025, 3, 2, 19, 2, 41, tzinfo=UTC)),
    ]


def test_a_zone_and_a_model_are_read_in_any_spelling():
    assert read(OWN_HEADER + "n1,,,1,\uff35S-central1-A,nvidia-tesla-t4,4.0") == [
        Key("n1", zone="us-central1-a", gpu_model="T4", gpus=4).at(1)
    ]


AWS_OFFER = '"FormatVersion","v1.0"\n"Version","2026"\n"SKU","OfferTermCode","RateCode","PricePerUnit"\n'
CATALOG_HEADER = "InstanceType,AcceleratorName,AcceleratorCount,Price,SpotPrice,Region\n"
REFUSED = {
    "AWS's offer CSV": (AWS_OFFER, "AWS's own price list.*aws/vms.csv"),
    "the same, whole": (AWS_OFFER + "x" * IMPORT.max_bytes, "AWS's own price list"),
    "Azure's JSON": ('{"BillingCurrency": "USD", "Items": [{"retailPrice": 1}]}', "Azure's.*azure/vms.csv"),
    "a web page": ("\n<!DOCTYPE html><html>", "raw file"),
    "YAML": ("SpotPriceHistory:\n- AvailabilityZone: us-east-1a\n", "--output json"),
    "other JSON": ('{"prices": []}', "not the output of"),
    "deep JSON": ("[" * 10**5, "not valid JSON"),
    "a line above JSON": ("// November\n" + HISTORY, "not valid JSON.*line 1"),
    "cut JSON": (HISTORY[:300], "not valid JSON"),
    "a long history": (HISTORY + " " * IMPORT.max_bytes, "fewer --instance-types"),
    "only Windows": (json.dumps(RECORDS[1:2]), "no price for Linux"),
    "a bad record": (HISTORY.replace("6.600000", "dear"), "Record 3: 'dear' is not an amount"),
    "a cut catalog": (CATALOG_HEADER + "m5.large,,,0.1,0.05,us-east-1\nm5.xlarge,,,0.2,0.", "Line 3: region is empty"),
    "no machine": (CATALOG_HEADER + ",T4,1,0.3,0.1,us-east1", "no price for any machine"),
    "half a GPU": (OWN_HEADER + "a,,,1,,T4,0.5", "Line 2: '0.5' is not a number of GPUs"),
    "a model and no GPU": (OWN_HEADER + "a,,,1,,T4,0", "gpu_model names one"),
    "a list of zones": (OWN_HEADER + "a,,,1,a or b", "zone is 'a or b'"),
    "a full stop": (OWN_HEADER + "a,eastus.,,1", "region is 'eastus.'"),
    "one zone twice": (OWN_HEADER + "a,,,1,z\na,,,2,Z", "contradicts line 2"),
}


@pytest.mark.parametrize(("text", "problem"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_cannot_be_read_is_refused_with_what_to_do(text, problem):
    with pytest.raises(UserError, match=problem):
        read(text)
