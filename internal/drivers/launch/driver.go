package launch

// Driver is one framework's way in and way out. Export is nil if it has no way out.
type Driver struct {
	Name   string             // as pipec export --to spells it
	Rules  string             // the framework whose limits its plans keep to, if that has another name
	Detect func(*Launch) bool // whether a launch is this framework's
	Import func(*Launch)      // fills in the launch's job
	Export func(Plan) (*Exported, error)

	// Patch returns a plan's settings as one of the driver's files spells them, where that is not as Export does.
	Patch      func(*Launch, Plan) ([][]string, error)
	LoadsOrder bool // the framework reads the order from the plan's CSV
}
