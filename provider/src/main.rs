fn main() -> std::process::ExitCode {
    terraform_provider_remotefs::main()
}
