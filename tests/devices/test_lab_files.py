"""Files as instruments and labs write them. The numbers are invented."""

import subprocess
import sys

import h5py
import nptdms
import numpy as np
import pandas as pd
import pytest
import xlwt

from devices.reading.formats.matlab import import_matio
from devices.reading.measurement_files import read_measurements
from devices.reading.table import Layout
from devices.reading.units import in_seconds

RNG = np.random.default_rng(0)
G = RNG.normal(20e-6, 0.2e-6, 120)


@pytest.fixture
def read(tmp_path):
    def read_files(*contents, names=("a.csv", "b.csv"), **layout):
        for name, content in zip(names, contents, strict=False):
            if content is not None:
                (tmp_path / name).write_text(content if isinstance(content, str) else content.to_csv(index=False))
        return read_measurements([tmp_path / name for name in names[: len(contents)]], Layout(**layout))

    return read_files


def clock(start, step):
    return pd.Series(pd.Timestamp(start) + pd.to_timedelta(step * np.arange(len(G)), "s"))


MIDNIGHT = clock("2025-03-04 23:59:40.12", 0.4137)
CLOCKS = {
    "a Keithley's buffer, over midnight": pd.DataFrame(
        {
            "Reading": G / 10,
            "Unit": "Amp DC",
            "Date": MIDNIGHT.dt.strftime("%m/%d/%Y"),
            "Time": MIDNIGHT.dt.strftime("%H:%M:%S"),
            "Fractional Seconds": MIDNIGHT.dt.strftime(".%f"),
        }
    ),
    "seconds and milliseconds": pd.DataFrame(
        dict(zip(("Seconds", "Millis"), np.divmod(413.7 * np.arange(len(G)), 1000), strict=True)) | {"G (S)": G}
    ),
    "an SMU's names": pd.DataFrame(
        {
            "Smu1.Time[1][1]": 0.4137 * np.arange(len(G)),
            "Smu1.V[1][1]": 0.1,
            "Smu1.I[1][1]": G / 10,
            "Smu1.R[1][1]": 1 / G,
        }
    ),
    "an interval in the header": "Sample Interval,413.7 ms\n\nG (S)\n" + "\n".join(map(str, G)),
    "a rate in the header": f"# Sampling rate (Hz): {1 / 0.4137}\nG (S)\n" + "\n".join(map(str, G)),
    "shuffled rows": pd.DataFrame({"t (s)": 0.4137 * np.arange(len(G)), "G (S)": G}).sort_values("G (S)"),
}


@pytest.mark.parametrize("form", CLOCKS)
def test_a_clock_is_found_and_the_readings_are_in_its_order(read, form):
    (trace,) = read(CLOCKS[form], read_voltage=0.1).traces
    assert trace.values == pytest.approx(G)
    assert trace.interval == pytest.approx(0.4137, rel=1e-4)


@pytest.mark.parametrize("step", [0.4137, 0.9, 37 / 120])
def test_readings_are_not_sorted_by_a_clock_that_wraps(read, step):
    table = pd.DataFrame({"t (s)": step * np.arange(len(G)) % 1 + 1e-6 * np.arange(len(G)), "G (S)": G})
    with pytest.raises(ValueError, match=r"`time=none` and `interval`$"):
        read(table)


@pytest.mark.parametrize(
    ("volts", "circuit"),
    [
        (10e-6 / G, {"bias_current": 10e-6}),
        (50 * 10e-6 / G, {"bias_current": 10e-6, "gain": 50}),
        (0.3 / (1 + 4e4 * G), {"series_resistance": 4e4, "read_voltage": 0.3, "across": "cell"}),
        (0.3 - 0.3 / (1 + 4e4 * G), {"series_resistance": 4e4, "read_voltage": 0.3, "across": "resistor"}),
        (-1e5 * 0.2 * G, {"gain": 1e5, "read_voltage": 0.2}),
    ],
)
def test_an_oscilloscopes_volts_become_siemens(read, volts, circuit):
    rows = "".join(f"{k},{each:.9e},\n" for k, each in enumerate(volts))
    found = read(f"X,CH1,Start,Increment,\nSequence,Volt,-4e-07,2e-09\n{rows}", **circuit)
    assert found.in_siemens and found.traces[0].interval == 2e-9
    assert found.traces[0].values == pytest.approx(G)


def test_a_b1500s_blocks_are_runs(read):
    block = "DataName, Vdd, Idd\n" + "".join(f"DataValue, 0.1, {each / 10}\n" for each in G)
    assert [trace.values for trace in read(f"SetupTitle, a\n{block}" * 2).traces] == [pytest.approx(G)] * 2


@pytest.mark.parametrize("mark", [7e22, 9.9e37, -1e15, 9999])
def test_an_overflow_mark_is_dropped(read, mark):
    found = read(pd.DataFrame({"G (S)": [mark, *G]}))
    assert found.dropped == 1 and found.traces[0].values == pytest.approx(G)


SWEEP = np.linspace(-0.3, 0.3, len(G))
CELLS = RNG.normal(4e4, 3e3, (50, 1)) + RNG.normal(0, 200, (50, 80))
ROWS = pd.DataFrame(np.c_[np.arange(50), RNG.uniform(1, 3, (50, 2)), CELLS.round()]).to_csv(index=False, header=False)
OVENS = pd.DataFrame(
    {"Cell": np.arange(240) // 2, "Time (s)": [0, 100] * 120, "Oven": np.repeat(["a", "b"], 120)}
    | {"G (uS)": 20 + RNG.normal(0, np.repeat([0.1, 2], 120))}
)


@pytest.mark.parametrize(
    ("content", "layout", "cause"),
    [
        (pd.DataFrame({"V": SWEEP, "I (A)": 20e-6 * SWEEP}), {}, "I-V sweep, of 20 µS.*`kind=iv-sweep`"),
        (pd.DataFrame({"V": SWEEP, "I (A)": 20e-6 * SWEEP}), {"read_voltage": 0.1}, "I-V sweep, of 20 µS"),
        (pd.DataFrame({"V": SWEEP, "I (uA)": np.abs(20 * SWEEP)}), {"kind": "programming"}, "I-V sweep, of 20 µS"),
        (pd.DataFrame({"V": SWEEP + 1, "R (ohm)": 1 / G}), {}, "is swept"),
        (pd.DataFrame({"Temp (C)": 25 + 100 * SWEEP, "G (S)": G * (1 + SWEEP)}), {}, "follow the temperature"),
        (OVENS, {"kind": "relaxation"}, "depend on column 3 'Oven'"),
        (ROWS, {}, "pass `rows`"),
        (ROWS, {"value": ["all"]}, "pass `rows`"),
        (ROWS, {"rows": True}, "`skip_columns=3`"),
    ],
    ids=lambda each: each if isinstance(each, str) and len(each) < 50 else "",
)
def test_what_is_no_read_noise_is_named(read, content, layout, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, **layout)


def test_rows_can_be_cells_of_one_state(read):
    traces = read(ROWS, rows=True, skip_columns=3, unit="ohm", state="None").traces
    assert len({trace.state for trace in traces}) == 1
    np.testing.assert_allclose([trace.values for trace in traces], 1 / CELLS.round())


@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_with_strings_tables_and_times(read, tmp_path, version):
    times = clock("2025-01-01", 0.25).to_numpy("datetime64[ms]")
    variables = {
        "run": pd.DataFrame({"when": times, "G_uS": 1e6 * G}),
        "notes": np.array([np.arange(3.0), "a"], object),
    }
    import_matio().save_to_mat(
        str(tmp_path / "a.mat"), variables | {"who": np.array([["me"]], np.dtypes.StringDType())}, version=version
    )
    (trace,) = read(None, names=["a.mat"]).traces
    assert trace.values == pytest.approx(G) and trace.interval == pytest.approx(0.25)


READ_WITH_THE_USERS_OPTION = """
import sys, warnings
from pathlib import Path
import pandas as pd
from devices.reading.formats.matlab import read_matlab
from devices.reading.table import Layout

with warnings.catch_warnings(action="ignore"):
    pd.set_option("future.infer_string", False)
with warnings.catch_warnings(action="error"):
    assert read_matlab(Path(sys.argv[1]), Layout())
assert not pd.get_option("future.infer_string")
"""


def test_a_matlab_file_leaves_the_options_of_pandas_as_they_were(tmp_path):
    """In a new process, since mat-io sets the option when it is first imported."""
    import_matio().save_to_mat(str(tmp_path / "a.mat"), {"run": pd.DataFrame({"G_uS": 1e6 * G})})
    subprocess.run([sys.executable, "-c", READ_WITH_THE_USERS_OPTION, tmp_path / "a.mat"], check=True)


def test_tdms_and_an_hdf5_unit_in_an_array(read, tmp_path):
    with nptdms.TdmsWriter(tmp_path / "a.tdms") as file:
        file.write_segment([nptdms.ChannelObject("run", "cell", 1e6 * G, {"unit_string": "uS", "wf_increment": 0.25})])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("trace", data=1e6 * G).attrs["units"] = ["uS"]
    traces = [read(None, names=[name]).traces[0] for name in ("a.tdms", "a.h5")]
    assert [trace.values for trace in traces] == [pytest.approx(G)] * 2 and traces[0].interval == 0.25
    (tmp_path / "a.tdms").write_bytes((tmp_path / "a.tdms").read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut short"):
        read(None, names=["a.tdms"])


def test_a_padded_workbook_prints_nothing(read, tmp_path, capfd):
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    for row, value in enumerate(["G (S)", *G]):
        sheet.write(row, 0, value)
    book.save(tmp_path / "a.xls")
    (tmp_path / "a.xls").write_bytes((tmp_path / "a.xls").read_bytes() + b"\0")  # xlrd remarks on its size
    assert read(None, names=["a.xls"]).traces[0].values == pytest.approx(G)
    assert capfd.readouterr().out == ""


WANTED = RNG.uniform(5, 40, (12, 10))
GOT = WANTED + RNG.normal(-0.5, 1, WANTED.shape)
PLACES = dict(zip(("Row", "Col"), np.indices(WANTED.shape).reshape(2, -1), strict=True))
MAPS = {
    "bare": lambda values: pd.DataFrame(values).to_csv(index=False, header=False),
    "with pandas' labels": lambda values: pd.DataFrame(values).to_csv(),
    "semicolons, under a title": lambda values: (
        "Chip 3\n\n" + pd.DataFrame(values).to_csv(sep=";", decimal=",", header=False, index=False)
    ),
    "long": lambda values: pd.DataFrame(PLACES | {"G (uS)": values.ravel()}).to_csv(index=False),
}


@pytest.mark.parametrize("form", [*MAPS, "two columns"])
def test_programmed_values_are_paired_with_their_targets(read, tmp_path, form):
    if form in MAPS:
        (tmp_path / "wanted.csv").write_text(MAPS[form](WANTED))
        found = read(MAPS[form](GOT), kind="programming", unit="uS", targets=[str(tmp_path / "wanted.csv")])
    else:
        table = pd.DataFrame(PLACES | {"Target (uS)": WANTED.ravel(), "R (kohm)": 1e3 / GOT.ravel()})
        found = read(table, kind="programming", targets=["target"])
    (trace,) = found.traces
    np.testing.assert_allclose([trace.controls, trace.values], [1e-6 * WANTED.ravel(), 1e-6 * GOT.ravel()])


def test_maps_that_do_not_pair_up_are_refused(read, tmp_path):
    long = pd.DataFrame(PLACES | {"G (uS)": WANTED.ravel()})
    for wanted, got, cause in [
        (MAPS["bare"](WANTED.T), MAPS["bare"](GOT), "10 x 12 values and .* 12 x 10"),
        (long.sort_values("Col").to_csv(index=False), MAPS["long"](GOT), "sort them alike"),
    ]:
        (tmp_path / "wanted.csv").write_text(wanted)
        with pytest.raises(ValueError, match=cause):
            read(got, kind="programming", unit="uS", targets=[str(tmp_path / "wanted.csv")])


def test_each_file_can_have_an_age(read):
    found = read(MAPS["bare"](WANTED), MAPS["bare"](GOT), kind="relaxation", unit="uS", age=[0, in_seconds("2h")])
    np.testing.assert_allclose([trace.values for trace in found.traces], 1e-6 * np.c_[WANTED.ravel(), GOT.ravel()])
    assert found.traces[0].times.tolist() == [0, 7200]
    assert [*map(in_seconds, ("1e3", "10 Years", "30min"))] == [1000, 315_576_000, 1800]
    with pytest.raises(ValueError, match="30min"):
        in_seconds("3m")
