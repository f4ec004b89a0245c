//! The autotuner and its file.

use std::process::{Command, Stdio};
use std::{env, fs, thread};

use warpweave_kernels::element::Element::BF16;
use warpweave_kernels::gemm::{Choice, Gemm, Problem, Tuning};
use warpweave_kernels::launch::{Device, Error, Tuned, TuningTable};
use warpweave_ptx::Target;

const PROBLEM: Problem = Problem::new([256, 256, 256], BF16, BF16);

fn device() -> Device {
    Device::simulator(Target::Sm90a)
}

fn with_stages(stages: usize) -> Choice {
    let mut kernel = PROBLEM.description(Target::Sm90a);
    kernel.stages = stages;
    kernel.into()
}

fn tuned(problem: &Problem) -> Tuning {
    let mut tuning = Tuning::default();
    tuning.insert(&device(), problem, &with_stages(2), 7.5e-6);
    tuning
}

#[test]
fn the_fastest_sound_candidate_is_recorded_and_then_used() {
    let (mut gemm, mut tuning) = (Gemm::new(&device()), Tuning::default());
    let trials = gemm.tune(
        &mut tuning,
        &PROBLEM,
        [4, 99, 2, 3].map(with_stages),
        |_, plan| match plan.choice().description.stages {
            2 => Err(Error::Kernel("a wrong result".into())),
            stages => Ok(stages as f64 * 1e-6),
        },
    );
    let outcomes: Vec<_> = trials
        .iter()
        .map(|trial| (trial.choice.description.stages, trial.seconds.is_ok()))
        .collect();
    assert_eq!(outcomes, [(3, true), (4, true), (99, false), (2, false)]);

    let other = Problem::new([256, 256, 512], BF16, BF16);
    assert_eq!(tuning.get(&Device::simulator(Target::Sm80), &PROBLEM), None);
    let untuned = gemm.choose(&other).unwrap();
    let gemm = gemm.with_tuning(tuning);
    let choice = gemm.plan(&PROBLEM).unwrap().choice().clone();
    assert_eq!(choice.description, with_stages(3).description);
    assert!(choice.reason.contains("3.0 us"), "{}", choice.reason);
    assert_eq!(gemm.choose(&other).unwrap(), untuned);
}

#[test]
fn saving_keeps_the_entries_that_were_there() {
    let folder = tempfile::tempdir().unwrap();
    let (path, other) = (
        folder.path().join("tuning.json"),
        Problem::new([1, 2, 8], BF16, BF16),
    );
    tuned(&PROBLEM).save(&path).unwrap();
    assert_eq!(Tuning::load(&path).unwrap(), tuned(&PROBLEM));
    tuned(&other).save(&path).unwrap();
    let both = Tuning::load(&path).unwrap();
    assert!(both.get(&device(), &PROBLEM).is_some() && both.get(&device(), &other).is_some());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn threads_and_processes_that_save_at_once_lose_no_entry() {
    const NAME: &str = "tuning::threads_and_processes_that_save_at_once_lose_no_entry";
    let problem =
        |process: usize, thread: usize| Problem::new([process + 1, thread + 1, 8], BF16, BF16);
    if let (Some(path), Ok(process)) = (env::var_os("TUNING_FILE"), env::var("TUNING_PROCESS")) {
        let (path, process) = (&path, process.parse().unwrap());
        return thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || tuned(&problem(process, thread)).save(path).unwrap());
            }
        });
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.json");
    let children = [0, 1, 2].map(|process| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", NAME]).stdout(Stdio::null());
        child
            .env("TUNING_FILE", &path)
            .env("TUNING_PROCESS", process.to_string())
            .spawn()
            .unwrap()
    });
    assert!(children.map(|mut child| child.wait().unwrap().success()) == [true; 3]);
    let all = Tuning::load(&path).unwrap();
    assert!((0..24).all(|index| all.get(&device(), &problem(index / 8, index % 8)).is_some()));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_file_is_of_version_2_once_it_has_another_operator() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.json");
    let is_version = |version| {
        fs::read_to_string(&path)
            .unwrap()
            .contains(&format!("\"version\": {version},"))
    };
    tuned(&PROBLEM).save(&path).unwrap();
    assert!(is_version(1));

    let (mut table, entry) = (TuningTable::default(), Tuned::new("wide", 2, 1e-6));
    table.insert("softmax", &device(), "8x4096", entry.clone());
    table.save(&path, |_| Ok(())).unwrap();
    tuned(&Problem::new([1, 2, 8], BF16, BF16))
        .save(&path)
        .unwrap();
    assert!(is_version(2));
    let gemm = Tuning::load(&path).unwrap();
    assert!(gemm.get(&device(), &PROBLEM).is_some());
    assert_eq!(
        TuningTable::from(gemm).get("softmax", &device(), "8x4096"),
        Some(&entry)
    );
}

#[test]
fn a_file_is_of_version_2_once_a_name_has_a_word_that_version_1_lacks() {
    let first = [
        "sm80_f64_f64_f64_f64_f64_nnn_64x64x16_1x1_3_multistage2x2_direct",
        "sm90a_e4m3_e5m2_f32_void_f16_tnt_128x128x128_2x1_4_pingpong_tma_streamk_fastaccum_pdl",
        "sm90a_bf16_u4_f32_void_bf16_tnt_16x128x128_1x1_4_cooperative_tma_g128_zeros_swapped_gelu",
    ];
    let dense = "sm90a_bf16_bf16_f32_void_bf16_ntt_128x128x64_2x1_4_cooperative_tma";
    let options = "splitk evictb clipped padded lean biasbf16 gated gathered groupedm".split(' ');
    let later = options.map(|word| format!("{dense}_{word}")).chain([
        dense.replace("sm90a", "sm100f"),
        dense.replace("bf16_f32", "e2m1_f32"),
    ]);
    let first = first.map(|name| (name.to_owned(), 1));
    for (name, version) in later.map(|name| (name, 2)).chain(first) {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut tuning) = (folder.path().join("tuning.json"), Tuning::default());
        tuning.insert(&device(), &PROBLEM, &name.parse().unwrap(), 1e-6);
        tuning.save(&path).unwrap();
        // The entries that are there already count too.
        let other = tuned(&Problem::new([1, 2, 8], BF16, BF16));
        other.save(&path).unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(&format!("\"version\": {version},")), "{name}");
    }
}

#[test]
fn a_file_of_version_1_is_read_however_an_editor_saved_it() {
    let text = r#"{"format": "warpweave-tuning", "version": 1, "devices": {"simulator (sm_90a)": {
        "256x256x256 a=bf16:row b=bf16:column d=bf16:row accumulator=f32": {
            "kernel": "sm90a_bf16_bf16_f32_void_bf16_tnt_128x128x64_1x1_2_cooperative_tma",
            "splits": 0, "microseconds": 7.5}}}}"#;
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in [
        text.to_owned(),
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
    ] {
        fs::write(&file, text).unwrap();
        assert_eq!(Tuning::load(&file).unwrap(), tuned(&PROBLEM));
    }
}

#[test]
fn a_damaged_or_newer_file_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.json");
    assert!(
        Tuning::load(&path)
            .unwrap_err()
            .to_string()
            .ends_with("tuning.json does not exist")
    );
    tuned(&PROBLEM).save(&path).unwrap();
    let good = fs::read_to_string(&path).unwrap();
    for (text, cause) in [
        (good[..good.len() / 2].to_owned(), "is damaged"),
        (String::new(), "is damaged"),
        (
            good.replace("\"version\": 1", "\"version\": 3"),
            "has version 3 of `warpweave-tuning`; this warpweave reads versions 1 to 2",
        ),
        (
            good.replace("warpweave-tuning", "warpweave-kernel"),
            "is in the format `warpweave-kernel`",
        ),
        (good.replace("cooperative", "selfish"), "`selfish` is not"),
    ] {
        fs::write(&path, &text).unwrap();
        for error in [
            Tuning::load(&path).unwrap_err(),
            tuned(&PROBLEM).save(&path).unwrap_err(),
        ] {
            assert!(
                error.to_string().contains(cause) && error.to_string().contains("tuning.json"),
                "{error}"
            );
        }
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}
