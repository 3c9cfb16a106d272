package launch

// Driver is one framework's way in and way out. It may lack either.
type Driver struct {
	Name   string             // as pipec export --to spells it
	Detect func(*Launch) bool // whether a launch is this framework's
	Import func(*Launch)      // fills in the launch's job
	Export func(Plan) (*Exported, error)
}
